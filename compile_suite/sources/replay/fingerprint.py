"""What makes two calls the same. This runs on every outermost call, so it is kept quick."""

from __future__ import annotations

import enum
import hashlib
import types
from typing import Any

import torch

from compile_suite.eager.tensors import is_traced

_MAX_DEPTH = 8
_MAX_ITEMS = 64
_PLAIN = {type(None), bool, int, float, complex, str, torch.dtype, torch.device, torch.Size, slice, type(...)}
_MODULE_MACHINERY = frozenset(vars(torch.nn.Module())) - {"training", "_parameters", "_buffers", "_modules"}


class Fingerprint:
    """Types, tensor metadata and plain values. Tensor values and addresses are no part of it."""

    __slots__ = ("_parts", "_storages", "device", "nbytes", "tensors", "traced")

    def __init__(self, value: Any) -> None:
        self._parts: list[Any] = []
        self._storages: dict[int, int] = {}
        self.tensors = self.nbytes = 0
        self.device = "cpu"
        self.traced = False
        self._add(value, 0)

    def digest(self) -> bytes:
        return hashlib.blake2b(repr(self._parts).encode(errors="replace"), digest_size=12).digest()

    def _add(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in _PLAIN:
            self._parts.append(value)
            return
        if isinstance(value, torch.Tensor):
            self._add_tensor(value)
            return
        self._parts.append(kind.__name__)
        if depth > _MAX_DEPTH:
            return
        if isinstance(value, (list, tuple)):
            self._parts.append(len(value))
            for item in value[:_MAX_ITEMS]:
                self._add(item, depth + 1)
        elif isinstance(value, dict):
            self._add_items(value, depth, frozenset())
        elif isinstance(value, (enum.Enum, type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)):
            self._parts.append(value.name if isinstance(value, enum.Enum) else value.__name__)
        elif isinstance(value, torch.fx.Proxy):
            self.traced = True
        elif isinstance(value, torch.nn.Module):
            self._add_items(vars(value), depth, _MODULE_MACHINERY)
        elif kind.__dictoffset__:
            self._add_items(object.__getattribute__(value, "__dict__"), depth + 2, frozenset())
        elif isinstance(slots := getattr(kind, "__slots__", None), (list, tuple)):
            self._add_items({name: getattr(value, name, None) for name in slots}, depth + 2, frozenset())

    def _add_items(self, items: dict[Any, Any], depth: int, ignored: frozenset[str]) -> None:
        for count, (key, item) in enumerate(items.items()):
            if count > _MAX_ITEMS:
                return
            if key not in ignored:
                self._parts.append(key if type(key) in _PLAIN else None)
                self._add(item, depth + 1)

    def _add_tensor(self, tensor: torch.Tensor) -> None:
        self.tensors += 1
        if is_traced(tensor):
            self.traced = True
            return
        if not tensor.is_cpu and not tensor.is_meta:
            self.device = tensor.device.type
        self._parts += (tensor.dtype, tensor.requires_grad, self.device)
        if tensor.layout is torch.strided and not tensor.is_nested:
            storage = tensor.untyped_storage()
            if id(storage) not in self._storages:
                self._storages[id(storage)] = self.tensors
                self.nbytes += storage.nbytes()
            self._parts += (tuple(tensor.shape), tensor.stride(), self._storages[id(storage)])
        else:
            self._parts += (tensor.layout, tensor.numel(), tensor.dim())
