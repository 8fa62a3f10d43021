"""What makes two calls the same, and in which ways they differ. This runs on every call, so it is kept quick."""

from __future__ import annotations

import enum
import hashlib
import logging
import re
import types
import zlib
from typing import Any

import torch

from compile_suite.eager.tensors import byte_span, is_traced

_NUMBERS = {int, float, complex, torch.Size, slice}
_PLAIN = {*_NUMBERS, type(None), bool, str, torch.dtype, torch.device, type(...)}
_NAMED = (enum.Enum, type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_MODULE_MACHINERY = frozenset(vars(torch.nn.Module())) - {"training"}  # left out where empty
_FEW_TENSORS, _FEW_BYTES = 4, 1 << 18
_LOCAL = re.compile(r"<|(^|\.)(test|conftest)|_test ")  # in the module and name of a function that is copied by value
_DEPTH, _ITEMS = 8, 64  # how far it looks into containers and objects
_LONGEST_OPTION = 32
_LARGE_STORAGE = 1 << 22


class Fingerprint:
    """Types, tensor metadata and plain values. Tensor values and addresses are no part of it.

    Each value is noted under its *slot*: the name of the nearest argument, key or attribute.
    """

    __slots__ = (
        "_kinds",
        "_shapes",
        "_storages",
        "_values",
        "_visited",
        "device",
        "has_identities",
        "lazy",
        "nbytes",
        "traced",
        "writes",
    )

    def __init__(self, slots: dict[Any, Any]) -> None:
        self._kinds: list[tuple[Any, Any]] = []  # types, names, dtypes and ranks
        self._values: list[tuple[Any, Any]] = []
        self._shapes: list[Any] = []
        self._storages: dict[int, int] = {}
        self._visited: dict[int, object] = {}
        self.nbytes = self.writes = 0
        self.device = "cpu"
        self.traced = self.lazy = False
        self.has_identities = False  # whether Dynamo would compile anew for each copy, as it does for an optimizer
        for slot, value in slots.items():
            self._add(slot, value, 0)

    @property
    def has_tensors(self) -> bool:
        return bool(self._shapes)

    @property
    def is_small(self) -> bool:
        """Whether a copy costs little beside a test."""
        return len(self._shapes) <= _FEW_TENSORS and self.nbytes < _FEW_BYTES

    def digest(self) -> bytes:
        return _digest((self._kinds, self._values, self._shapes))

    def values_digest(self) -> bytes:
        """It ignores the sizes of tensors."""
        return _digest((self._kinds, self._values))

    def shapes_digest(self) -> bytes:
        return _digest(self._shapes)

    def kinds_digest(self) -> bytes:
        """It ignores numbers too."""
        return _digest((self._kinds, [named for named in self._values if _is_option(named[1])]))

    def is_unchanged_in(self, later: Fingerprint | None) -> bool:
        return later is not None and (later.writes, later.digest()) == (self.writes, self.digest())

    def options(self) -> frozenset[int]:
        """What may choose another operator or kernel: flags, names, types, dtypes, ranks and layouts."""
        named = ((slot, value) for slot, value in self._values if _is_option(value))
        return frozenset(map(_checksum, {*self._kinds, *named}))

    def numbers(self) -> frozenset[int]:
        """The other values, each by its class."""
        return frozenset(map(_checksum, {(slot, _class_of(it)) for slot, it in self._values if not _is_option(it)}))

    def _add(self, slot: Any, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._values.append((slot, value))
        elif issubclass(kind, torch.Tensor):
            self._add_tensor(slot, value)
        elif issubclass(kind, _NAMED):
            self._kinds.append((slot, value.name if isinstance(value, enum.Enum) else value.__name__))
            self.has_identities |= kind is types.FunctionType and bool(
                _LOCAL.search(f"{value.__module__} {value.__qualname__}")
            )
        else:
            self.has_identities |= issubclass(kind, torch.optim.Optimizer)
            self._kinds.append((slot, kind.__name__))
            if depth <= _DEPTH and id(value) not in self._visited and not issubclass(kind, logging.Logger):
                self._visited.update({} if kind is tuple else {id(value): value})
                self._add_parts(slot, value, kind, depth)

    def _add_parts(self, slot: Any, value: Any, kind: type, depth: int) -> None:
        if issubclass(kind, (list, tuple)):
            self._values.append((slot, len(value)))
            for item in value[:_ITEMS]:
                self._add(slot, item, depth + 1)
        elif issubclass(kind, dict):
            self._add_items(value, depth + 1)
        elif issubclass(kind, torch.fx.Proxy):
            self.traced = True
        elif issubclass(kind, torch.nn.Module):
            self._add_items(
                {key: item for key, item in vars(value).items() if key not in _MODULE_MACHINERY or item}, depth
            )
        elif kind.__dictoffset__:
            self._add_items(object.__getattribute__(value, "__dict__"), depth + 2)
        elif isinstance(slots := getattr(kind, "__slots__", None), (list, tuple)):
            self._add_items({name: getattr(value, name, None) for name in slots}, depth + 2)
        elif kind.__module__ == "numpy" and not getattr(value, "shape", True):  # a scalar
            self._values.append((slot, value.item()))

    def _add_items(self, items: dict[Any, Any], depth: int) -> None:
        for count, (key, item) in enumerate(items.items()):
            if count > _ITEMS:
                return
            self._add(key if type(key) is str else None, item, depth)

    def _add_tensor(self, slot: Any, tensor: torch.Tensor) -> None:
        if is_traced(tensor):
            self.traced = True
            return
        if torch.nn.parameter.is_lazy(tensor):
            self.lazy = True
            self._shapes.append(None)
            return
        if not tensor.is_cpu and not tensor.is_meta:
            self.device = tensor.device.type
        has_gradient = tensor.is_leaf and tensor.grad is not None
        self._kinds += (slot, (tensor.dtype, self.device)), (slot, tensor.dim())
        self._kinds.append((slot, (tensor.requires_grad, has_gradient)))
        self.writes += 0 if tensor.is_inference() else tensor._version
        if tensor.layout is torch.strided and not tensor.is_nested:
            storage = tensor.untyped_storage()
            if id(storage) not in self._storages:
                self._storages[id(storage)] = len(self._shapes)
                large = storage.nbytes() > _LARGE_STORAGE
                size = (large and span_to_keep(tensor) * tensor.itemsize) or storage.nbytes()
                self.nbytes += size * (1 + has_gradient)
            shape = tuple(tensor.shape)
            self._kinds.append((slot, "a size of 1" if 1 in shape else "wide"))  # 1 is specialised, and hides faults
            self._shapes.append((shape, tensor.stride(), self._storages[id(storage)]))
            if not (tensor.is_contiguous() and tensor.numel()):
                self._kinds.append((slot, "strided" if tensor.numel() else "empty"))
        else:
            self._kinds.append((slot, tensor.layout))
            self._shapes.append(tensor.numel())


def fingerprint_of(slots: dict[Any, Any]) -> Fingerprint | None:
    """None where reading a value raises."""
    try:
        with torch._C.DisableTorchFunction():
            return Fingerprint(slots)
    except Exception:
        return None


def span_to_keep(tensor: torch.Tensor) -> int:
    """How many elements a view spans, if that is a small part of a large storage. Otherwise 0."""
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized or not tensor.numel():
        return 0
    start, end = byte_span(tensor)
    return (
        (end - start) // tensor.itemsize * (tensor.untyped_storage().nbytes() > max(_LARGE_STORAGE, 4 * (end - start)))
    )


def _is_option(value: Any) -> bool:
    return len(value) <= _LONGEST_OPTION and " " not in value if type(value) is str else type(value) not in _NUMBERS


def _class_of(value: Any) -> object:
    if type(value) is int:
        return max(-3, min(value, 4))
    if type(value) is float:
        return ("float", value > 0, value >= 0, value > 1, value >= 1)
    return _checksum(value) % 16 if type(value) is str else type(value).__name__


def _checksum(value: object) -> int:
    """Unlike ``hash``, it is the same in every worker."""
    return zlib.crc32(repr(value).encode(errors="replace"))


def _digest(parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=12).digest()
