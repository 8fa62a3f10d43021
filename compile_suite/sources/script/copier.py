"""Copies each call of a script. Storages go to files that the calls share, so what stays the same is written once."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import io
import operator
import os
import sys
import threading
import types
import warnings
import weakref
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch._dynamo.eval_frame import OptimizeContext, OptimizedModule
from torch._library.custom_ops import CustomOpDef
from torch.utils.data.dataloader import _BaseDataLoaderIter

from compile_suite.comparison.storage import NumberFile
from compile_suite.eager.tensors import byte_span, unobserved
from compile_suite.recording.copying import Copier, Copying, Uncopyable
from compile_suite.sources.script.variables import is_importable
from compile_suite.standalone.copies import Arrays, Packed, Restorer
from compile_suite.standalone.interception import compiled_behind
from compile_suite.standalone.reach import DATA_SOURCES
from compile_suite.standalone.settings import own_settings

_LOCKS = {type(threading.Lock()): "Lock", type(threading.RLock()): "RLock"}
# A copy of one would name a process, a descriptor or a file that is the script's, and might close it.
_HANDLES = ("multiprocessing", "subprocess", "socket", "ssl", "selectors", "asyncio", "concurrent", "tempfile")
_LARGE_STORAGE = 1 << 22  # bytes; of a larger one only the part in use is copied, so a batch leaves its dataset behind


class Packer:
    """It makes the copies of one call: of all that it reaches, and of the cotangents that come to it later."""

    modules: ClassVar[set[str]] = set()  # those that copies have named
    _datasets: ClassVar[weakref.WeakKeyDictionary[Any, str]] = weakref.WeakKeyDictionary()  # each with its file

    def __init__(self, file: NumberFile, folder: Path, shelf: Path) -> None:
        self.arrays: Arrays = {}
        self.notes: dict[str, None] = {}  # how the copies differ from what they copied
        self._file, self._folder, self._shelf = file, folder, shelf

    def pack(self, value: Any) -> Packed:
        """Raises ``Uncopyable``."""
        problems = []
        for kind in (_Pickler, _AskingPickler):
            pickler = kind(stream := io.BytesIO(), self)
            with warnings.catch_warnings(), torch.inference_mode(False), unobserved():
                warnings.simplefilter("ignore")
                try:
                    pickler.dump(value)
                except Exception as error:
                    problems.append(f"{type(error).__name__}: {str(error)[:200]}")
                else:
                    return stream.getvalue(), [self._stored(*used) for used in pickler.storages.values()]
        raise Uncopyable(f"what it reaches cannot be copied: {problems[0]}")

    def _stored(self, index: int, storage: torch.UntypedStorage, start: int, end: int) -> tuple[bytes, int, int, str]:
        size = storage.nbytes()
        start, end = (start, min(end, size)) if size > _LARGE_STORAGE else (0, size)
        part = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage, start, (end - start,), (1,))
        numbers = self._file.add_tensor(part, torch.uint8, None)
        self.arrays[numbers.digest] = (numbers.file, numbers.offset, numbers.size)
        return numbers.digest, start, size, str(storage.device)

    def dataset(self, value: Any) -> Any:
        """It is copied once, since it is large and a compiled call hardly reads it."""
        if not (name := self._datasets.setdefault(value, f"dataset-{os.urandom(8).hex()}")):
            return _absent(value)
        own, shared = self._folder / name, self._shelf / name
        with contextlib.suppress(OSError):
            os.link(shared, own)
        if not own.exists():
            try:
                with own.open("wb") as stream:
                    Copying(is_importable).save(value, stream)
            except Uncopyable:
                self._datasets[value] = ""
                return _absent(value)
            with contextlib.suppress(OSError):
                os.link(own, shared)
        self.arrays[digest := name.encode()] = (str(own), 0, own.stat().st_size)
        return Restorer.unchanging, (digest,)


class _Pickler(Copier):
    is_importable = staticmethod(is_importable)  # type: ignore[assignment]

    def __init__(self, stream: io.BytesIO, packer: Packer) -> None:
        super().__init__(stream, protocol=4)
        self.storages: dict[int, tuple[int, torch.UntypedStorage, int, int]] = {}  # each with the bytes in use
        self._packer = packer

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        self._packer.modules.add(str(getattr(value if issubclass(kind, type) else kind, "__module__", "")))
        if kind is torch.storage.TypedStorage:
            return Restorer.storage, (self._index(value._untyped_storage), value.dtype)
        if kind is torch.UntypedStorage:
            return Restorer.storage, (self._index(value), None)
        if kind is OptimizedModule and isinstance(value.dynamo_ctx, OptimizeContext):
            compiled = compiled_behind(value.forward)
            return _compiling(value, value._orig_mod, compiled.settings if compiled else own_settings(value))
        if kind is types.FunctionType and (compiled := compiled_behind(value)):
            return _compiling(value, compiled.plain, compiled.settings)
        if issubclass(kind, torch.nn.parallel.DistributedDataParallel):
            self._packer.notes["not replayed: DistributedDataParallel; eager runs the module inside it"] = None
            return Restorer.undistributed, (id(value), value.module)
        if issubclass(kind, CustomOpDef):
            return _operator(value)
        if issubclass(kind, threading.local):
            return Restorer.thread_local, (id(value), kind, dict(vars(value)))
        if kind is contextvars.ContextVar:
            with contextlib.suppress(LookupError):
                return Restorer.context_variable, (id(value), value.name, [value.get()])
            return Restorer.context_variable, (id(value), value.name, [])
        if kind in _LOCKS:
            return operator.methodcaller(_LOCKS[kind]), (threading,)
        if issubclass(kind, (_BaseDataLoaderIter, threading.Thread)) or kind.__module__.startswith(_HANDLES):
            return _absent(value)
        if issubclass(kind, DATA_SOURCES):
            with contextlib.suppress(TypeError):  # it has no hash
                return self._packer.dataset(value)
        is_file = issubclass(kind, (io.TextIOWrapper, io.BufferedWriter)) and value not in (sys.stdout, sys.stderr)
        if is_file and (value.closed or value.writable()):
            return Restorer.same, (id(value), open, (os.devnull, "w" if kind is io.TextIOWrapper else "wb"))
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented or issubclass(kind, (type, types.FunctionType)):
            return reduced
        try:
            return self.dispatch_table[kind](value) if kind in self.dispatch_table else value.__reduce_ex__(4)
        except Exception:
            return _absent(value)

    def reduced_tensor(self, tensor: torch.Tensor) -> Any:
        is_special = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg() or vars(tensor)
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
        if is_special or not (is_plain and (tensor.is_cpu or tensor.is_cuda)) or tensor._is_zerotensor():
            return tensor.__reduce_ex__(4)
        index = self._index(tensor.untyped_storage(), *byte_span(tensor) if tensor.numel() else (0, 0))
        form = (tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
        return Restorer.strided, (index, type(tensor), tensor.dtype, form, tensor.requires_grad)

    def _index(self, storage: torch.UntypedStorage, start: int = 0, end: int = sys.maxsize) -> int:
        index, _, first, last = self.storages.get(storage._cdata, (len(self.storages), storage, start, end))
        self.storages[storage._cdata] = (index, storage, min(first, start), max(last, end))
        return index


class _AskingPickler(_Pickler):
    asks_objects = True


def _absent(value: object) -> Any:
    return Restorer.absent, (type(value).__name__,)


def _compiling(value: object, plain: Any, settings: dict[str, Any]) -> Any:
    key = (id(value), id(getattr(plain, "__self__", plain)))
    return Restorer.same, (key, functools.partial(torch.compile, **settings), (plain,))


def _operator(definition: Any) -> Any:
    """One of an imported module is registered by importing that again. One of the script's must be defined anew."""
    home, name = definition._init_fn.__module__, definition._init_fn.__name__
    if is_importable(home) and getattr(sys.modules.get(home), name, None) is definition:
        return getattr, (sys.modules[home], name)
    written = [
        arg.name for arg in definition._opoverload._schema.arguments if arg.alias_info and arg.alias_info.is_write
    ]
    parts = (definition._abstract_fn, definition._backward_fn, definition._setup_context_fn)
    arguments = (definition._qualname, definition._init_fn, written, definition._schema)
    return Restorer.operator, arguments, parts, None, None, Restorer.complete_operator
