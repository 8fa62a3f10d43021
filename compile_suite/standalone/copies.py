"""Restores the copies that a recorder made of calls. ``recording/copying.py`` is the other half."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import importlib
import io
import pickle
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch

from compile_suite.standalone.run import Invalid

Arrays = dict[bytes, Any]  # by its digest, the bytes of each, or their file, offset and size
Packed = tuple[bytes, list[tuple[bytes, int, int, str]]]  # a pickle; of each storage the array, its start, size, device

_MAPPED = 16 << 20  # bytes; mapping a file is quicker than reading it, but such a storage cannot grow
_RESTORED = "compile-suite"
_DYNAMOS_MARKS = ("_dynamo_static_input_type", "_dynamo_own_call", "_compiled_call_impl", "_is_torch_compile")


class Restorer:
    """Restores copies one after another, so that what was one object in the program is one object again.

    Dynamo guards some objects by identity, such as functions and an optimizer's tensors. With a new copy for each call
    it would recompile where the program did not, and could never show a stale guard. So each object carries a key, and
    a later copy with the same key overwrites the state of the object that exists. A copy names the methods below.
    """

    def __init__(self) -> None:
        self.leaves: list[torch.Tensor] = []  # they receive the gradients of the last copy's tensors that had a history
        self._alive: dict[object, Any] = {}
        self.used: set[object] = set()  # the keys of the last copy
        self._filled: set[int] = set()
        self._globals: dict[str, dict[str, Any]] = {}  # of the functions that were copied whole
        self._arrays: Arrays = {}
        self._storages: list[Any] = []

    def load(self, copy: bytes | str) -> Any:
        """One that ``torch.save`` wrote."""
        reader = types.SimpleNamespace(__name__="pickle", Unpickler=self._unpickler())
        return torch.load(io.BytesIO(copy) if isinstance(copy, bytes) else copy, None, reader, weights_only=False)

    def unpack(self, copy: Packed, arrays: Arrays) -> Any:
        """One whose storages lie apart, since the calls of a script share most of them."""
        self._arrays, self._storages = arrays, [_storage(arrays[it[0]], *it[1:]) for it in copy[1]]
        try:
            return self._unpickler()(io.BytesIO(copy[0])).load()
        finally:
            self._arrays, self._storages = {}, []

    def keep_only(self, keys: set[object]) -> None:
        self._alive = {key: value for key, value in self._alive.items() if key in keys}
        self._filled &= {*map(id, self._alive.values())}

    def clear_globals(self) -> None:
        """An earlier call may have made a global that the next copy does not have. Dynamo's own begin with _."""
        for names in self._globals.values():
            for name in [name for name in names if not name.startswith("_")]:
                del names[name]

    def _unpickler(self) -> type[pickle.Unpickler]:
        restorer, self.leaves, self.used = self, [], set()

        class Unpickler(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                is_ours = module.startswith("compile_suite.") and name.startswith("Restorer.")
                return getattr(restorer, name.partition(".")[2]) if is_ours else super().find_class(module, name)

        return Unpickler

    def storage(self, index: int, dtype: torch.dtype | None) -> Any:
        untyped = self._storages[index]
        return torch.storage.TypedStorage(wrap_storage=untyped, dtype=dtype, _internal=True) if dtype else untyped

    def strided(self, index: int, kind: type, dtype: torch.dtype, form: Any, requires_grad: bool) -> torch.Tensor:
        storage = self._storages[index]
        tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *form)
        return tensor.requires_grad_(requires_grad) if kind is torch.Tensor else kind(tensor, requires_grad)

    def unchanging(self, digest: bytes) -> Any:
        """A copy of its own, which all calls share."""
        array = self._arrays[digest]
        return self.same(digest, Restorer().load, (array if isinstance(array, bytes) else array[0],))

    def thread_local(self, key: int, kind: Any, attributes: dict[str, Any]) -> Any:
        vars(local := self.same((key, kind), kind.__new__, (kind,))).clear()
        vars(local).update(attributes)
        return local

    def context_variable(self, key: int, name: str, values: list[Any]) -> Any:
        variable = self.same((key, name), contextvars.ContextVar, (name,))
        for value in values:
            variable.set(value)
        return variable

    def absent(self, name: str) -> Any:
        return _Absent(name)

    def same(self, key: object, make: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        self.used.add(key)
        if key not in self._alive:
            self._alive[key] = make(*arguments)
        return self._alive[key]

    def instance(self, key: int, kind: type) -> Any:
        return self.same((key, kind), object.__new__, (kind,))

    def fill(self, instance: Any, state: tuple[dict[str, Any], dict[str, Any], bool]) -> None:
        attributes, slots, announce = state
        for name, value in slots.items():
            object.__setattr__(instance, name, value)
        _replace_attributes(instance, attributes)
        if announce and id(instance) not in self._filled:
            self._filled.add(id(instance))
            with contextlib.suppress(Exception):  # only for what it does to the class, as the constructor had
                instance.__setstate__(dict(attributes))
            _replace_attributes(instance, attributes)

    def tensor(self, key: int, make: Callable[..., Any], arguments: tuple[Any, ...], has_history: bool) -> torch.Tensor:
        fresh = make(*arguments)
        if has_history:
            return self.with_history(fresh)
        old = self._alive.get(key)
        self.used.add(key)
        if old is None or not old.is_leaf or _form(old) is None or _form(old) != _form(fresh):
            self._alive[key] = fresh
            return fresh
        old.data, old.grad = fresh.data, None
        _replace_attributes(old, vars(fresh))
        return old.requires_grad_(fresh.requires_grad)

    def with_history(self, tensor: torch.Tensor) -> torch.Tensor:
        """The same memory, as the result of an operator. A leaf that needs gradients could not be written to."""
        if type(tensor) is torch.Tensor:
            with contextlib.suppress(RuntimeError), torch.enable_grad():  # it is sparse, or its elements overlap
                leaf = tensor.detach().clone().requires_grad_()
                attached = tensor.detach().copy_(leaf)
                _metadata(attached)[_RESTORED] = True
                vars(attached).update(vars(tensor))
                self.leaves.append(leaf)
                return attached
        return tensor

    def set_gradient(self, tensor: torch.Tensor, gradient: torch.Tensor) -> None:
        tensor.grad = gradient

    def operator(self, name: str, function: Any, written: list[str], schema: str) -> Any:
        return self.same(
            name, functools.partial(torch.library.custom_op, mutates_args=written, schema=schema), (name, function)
        )

    def complete_operator(self, operator: Any, parts: tuple[Any, Any, Any]) -> None:
        fake, backward, setup_context = parts
        if fake:
            operator.register_fake(fake)
        if backward:
            operator.register_autograd(backward, setup_context=setup_context)

    def undistributed(self, key: int, module: torch.nn.Module) -> torch.nn.Module:
        return self.same((key, id(module)), _OneRank, (module,))

    def weak(self, target: object) -> Any:
        self.same(("weak", id(target)), lambda: target, ())
        return weakref.ref(set() if target is None else target)

    def globals_of(self, module: str, importable: bool, package: str | None = None) -> dict[str, Any]:
        """Dynamo finds a function's globals through ``sys.modules``, so even copied ones need a module."""
        if importable:
            return vars(importlib.import_module(module))
        name = f"recorded_{module.replace('.', '_')}"
        sys.modules.setdefault(name, types.ModuleType(name)).__package__ = package
        return self._globals.setdefault(name, vars(sys.modules[name]))


def _storage(array: Any, start: int, size: int, device: str) -> Any:
    """Of a large one, only the part that the call's tensors span was copied."""
    if isinstance(array, tuple) and array[1:] == (0, size) and size >= _MAPPED:
        return torch.UntypedStorage.from_file(array[0], False, size).to(device=torch.device(device))
    whole = torch.empty(size, dtype=torch.uint8, device=device)
    if isinstance(array, tuple):
        with io.BufferedReader(io.FileIO(array[0])) as file:  # confined, ``open`` is slow
            file.seek(array[1])
            array = file.read(array[2])
    if array:
        whole[start : start + len(array)] = torch.frombuffer(bytearray(array), dtype=torch.uint8)
    return whole.untyped_storage()


class _Absent:
    """It stands for what cannot be copied, such as a socket. A call may hold it, but not use it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self()

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Invalid(f"it uses a {vars(self)['_name']}, which cannot be copied", uncheckable=True)

    __iter__ = __next__ = __enter__ = __getitem__ = __call__


class _OneRank(torch.nn.Module):
    """It stands for ``DistributedDataParallel``, which needs a process group."""

    no_sync = contextlib.nullcontext

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)


def set_variables(variables: dict[tuple[str, str], Any]) -> None:
    """Each is named by its module, and its dotted name in that."""
    for (module, dotted), value in variables.items():
        *owners, name = dotted.split(".")
        setattr(functools.reduce(getattr, owners, importlib.import_module(module)), name, value)


def is_as_restored(tensor: torch.Tensor) -> bool:
    """Whether its last step is the one that stands for the history which it had."""
    return _RESTORED in _metadata(tensor)


def _metadata(tensor: Any) -> dict[str, Any]:
    return tensor.grad_fn.metadata


def _form(tensor: torch.Tensor) -> object:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_nested or tensor.is_quantized:
        return None
    return (type(tensor), tensor.shape, tensor.dtype, tensor.device)


def _replace_attributes(instance: Any, attributes: dict[str, Any]) -> None:
    if type(instance).__dictoffset__:
        own = object.__getattribute__(instance, "__dict__")
        marks = {name: own[name] for name in _DYNAMOS_MARKS if name in own}
        own.clear()
        own.update({**attributes, **marks})


@contextlib.contextmanager
def in_modes(
    grad: bool, default_dtype: torch.dtype, autocasts: Any, inference: bool = False, blocks: int = 0
) -> Iterator[None]:
    """Those that a call was recorded in. ``blocks`` is how many of autocast's were open, enabled or not."""
    torch.set_default_dtype(default_dtype)
    with contextlib.ExitStack() as stack:
        if inference:
            stack.enter_context(torch.inference_mode())
        stack.enter_context(torch.set_grad_enabled(grad))
        for _ in range(blocks - len(autocasts)):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        for device, dtype in autocasts:
            stack.enter_context(torch.autocast(device, dtype))
        yield
