"""A call that may become a sample."""

from __future__ import annotations

import copy
import io
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import torch
from torch.utils._pytree import tree_map_only

from compile_suite.eager.passive import tensors_in

_MOST_CHARACTERS = 60  # of one argument in a name


@dataclass(frozen=True, eq=False)
class Candidate:
    head: str  # what its name begins with
    function: str  # as source
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    after: Callable[[Any], Any] | None = None  # keeps of the result what has a gradient
    undefined: bool = False  # whether the values of its result are
    remark: str = ""  # how it was derived from another
    options: dict[str, Any] = field(default_factory=dict)  # its arguments by name, as far as those are known

    @property
    def tensors(self) -> list[torch.Tensor]:
        return tensors_in((self.args, self.kwargs))

    @property
    def is_contiguous(self) -> bool:
        return all(it.layout == torch.strided and it.is_contiguous() for it in self.tensors)

    @property
    def name(self) -> str:
        args = self.args[self.function == "call" :]  # the module is in the head
        return f"{self.head}({spelled_arguments(args, self.kwargs)})" + (f" {self.remark}" if self.remark else "")

    def mapped(self, change: Callable[[torch.Tensor], torch.Tensor], **fields: Any) -> Candidate:
        """With each tensor changed. One that is given twice stays one."""
        changed = {id(tensor): change(tensor) for tensor in {id(it): it for it in self.tensors}.values()}
        args, kwargs = tree_map_only(torch.Tensor, lambda tensor: changed[id(tensor)], (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs, **fields)

    def copied(self) -> Candidate:
        """With strides, offsets and shared memory as they are."""
        compressed = {
            id(it): as_leaf(it.clone(), it.requires_grad) for it in self.tensors if it.layout != torch.strided
        }
        args, kwargs = copy.deepcopy((self.args, self.kwargs), compressed)
        return replace(self, args=args, kwargs=kwargs)

    def data(self) -> bytes:
        torch.save((self.args, self.kwargs, self.after), stream := io.BytesIO(), pickle_module=cloudpickle)
        return stream.getvalue()


def as_leaf(tensor: torch.Tensor, requires_grad: bool) -> torch.Tensor:
    return tensor.detach().requires_grad_(requires_grad and (tensor.is_floating_point() or tensor.is_complex()))


def spelled_arguments(args: Any, kwargs: dict[str, Any]) -> str:
    words = itertools.chain(map(spelled, args), (f"{key}={spelled(it)}" for key, it in kwargs.items()))
    return ", ".join(word for word in words if word not in ("device='cpu'", "requires_grad=False"))


def spelled(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        text = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}".replace(" ", "")
        if value.layout != torch.strided:
            return f"{str(value.layout).removeprefix('torch.')} {text}"
        return text if value.is_contiguous() else f"{text} strides {str(value.stride()).replace(' ', '')}"
    if isinstance(value, (list, tuple)):
        text = ("[{}]" if isinstance(value, list) else "({},)" if len(value) == 1 else "({})").format(
            ", ".join(map(spelled, value))
        )
    elif isinstance(value, float):
        text = repr(float(f"{value:.4g}"))
    elif isinstance(value, torch.nn.Module):
        text = type(value).__name__
    else:
        text = getattr(value, "__name__", None) or re.sub(r" at 0x\w+|\s*\n\s*", "", repr(value))
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:_MOST_CHARACTERS]}..."
