"""The base of our dispatch modes, which must neither change nor break the program that they watch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves


class PassiveMode(TorchDispatchMode):
    """It leaves higher-order operators, nested compilation and tensor subclasses working."""

    supports_higher_order_operators = True

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with mock.patch.object(torch.Tensor, "__new__", staticmethod(_construct)), self:
            yield


def _construct(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """A mode gives each new tensor a Python object, after which torch cannot make it an instance of a subclass."""
    with contextlib.nullcontext() if kind is torch.Tensor else _disable_current_modes():
        return torch._C.TensorBase.__new__(kind, *args, **kwargs)


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def written_by(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    schema = func._schema.arguments
    values = {**{argument.name: value for argument, value in zip(schema, args, strict=False)}, **kwargs}
    names = [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
    if "batch_norm" in func.__name__ and "backward" not in func.__name__:  # they write without declaring it
        names += ["running_mean", "running_var"]
    return tensors_in([values.get(name) for name in dict.fromkeys(names)])


def always_draws(func: Any) -> bool:
    """Attention and recurrent operators are tagged as random too, but draw only with dropout."""
    seeded = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
    return seeded and "attention" not in func.__name__ and "rnn" not in func.__name__


def random_state(func: Any, inputs: list[torch.Tensor]) -> object:
    """Equal before and after an operator only if it drew no random number."""
    if torch.Tag.nondeterministic_seeded not in func.tags:
        return None
    if always_draws(func):
        return object()
    device = inputs[0].device
    state = torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state()
    return state.numpy().tobytes()
