"""Which values depend on the random numbers that a region draws."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from compile_suite.eager.passive import (
    PassiveMode,
    Rewind,
    always_draws,
    has_subclass,
    in_backward,
    is_faking,
    tensors_in,
    written_by,
)
from compile_suite.eager.tensors import storage_of

_ESCAPES = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)


class Draws(PassiveMode):
    """Marks each storage that an operator fills from a draw, or from a marked storage."""

    def __init__(self) -> None:
        super().__init__()
        self.in_region = False
        self.escaped = False  # a draw has reached Python or a size, and from there it may reach anything
        self._marked: weakref.WeakSet[Any] = weakref.WeakSet()

    def reach(self, tensor: torch.Tensor) -> bool:
        storage = storage_of(tensor)
        return bool(self._marked) if storage is None else storage in self._marked

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = tensors_in((args, kwargs))
        if not isinstance(func, torch._ops.OpOverload):  # such as torch.cond, whose insides no mode sees
            result = func(*args, **kwargs)
            self._mark(tensors_in(result) if self.in_region or any(map(self.reach, inputs)) else [])
            return result
        if is_faking():
            return func(*args, **kwargs)
        if has_subclass(types):
            return NotImplemented
        may_draw = torch.Tag.nondeterministic_seeded in func.tags and not always_draws(func)
        rewind = Rewind((args, kwargs), inputs[0].device) if may_draw else None
        result = func(*args, **kwargs)
        drew = always_draws(func) or bool(rewind and rewind.drew)
        reached = any(self.reach(tensor) for tensor in inputs if tensor.numel())
        if reached or (drew and self.in_region):
            self._mark(tensors_in(result) + written_by(func, args, kwargs))
        # The draws of a backward move those that the program makes later.
        self.escaped |= (reached and _escapes(func, inputs)) or (drew and in_backward() and not self.in_region)
        return result

    def _mark(self, tensors: list[torch.Tensor]) -> None:
        self._marked.update(storage for storage in map(storage_of, tensors) if storage is not None)


def _escapes(func: Any, inputs: list[torch.Tensor]) -> bool:
    if func is torch.ops.aten.index.Tensor:  # only a mask decides a size
        return any(index.dtype in (torch.bool, torch.uint8) for index in inputs[1:])
    return any(tag in func.tags for tag in _ESCAPES)
