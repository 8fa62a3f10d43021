"""The base of our dispatch modes, which must neither change nor break the program that they watch."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves

_TORCHS_OWN = re.compile(
    r"_?(aten|prims?|c10d\w*|dtensor|fsdp|inductor\w*|mkl\w*|onednn|profiler|quantiz\w+|sparse|streams|symm_mem)"
)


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


def has_subclass(types: Any) -> bool:
    """If a mode then answers ``NotImplemented``, it sees the plain operators that the subclass is made of."""
    return any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types)


def is_faking() -> bool:
    """As when a DTensor works out how a result is sharded. Such operators are none of the program's."""
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None


def arguments_of(func: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """Those that were given, by name."""
    return {argument.name: value for argument, value in zip(func._schema.arguments, args, strict=False)} | kwargs


def written_by(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
    schema, values = func._schema.arguments, arguments_of(func, args, kwargs)
    names = [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
    if "batch_norm" in func.__name__ and "backward" not in func.__name__:  # they write without declaring it
        names += ["running_mean", "running_var"]
    return tensors_in([values.get(name) for name in dict.fromkeys(names)])


def custom_name(target: Any) -> str:
    """Such as ``mylib::fused``. Empty for anything but an operator from outside torch."""
    packet = target.overloadpacket if isinstance(target, torch._ops.OpOverload) else target
    name = packet._qualified_op_name if isinstance(packet, torch._ops.OpOverloadPacket) else "aten"
    return "" if _TORCHS_OWN.fullmatch(name.partition("::")[0]) else name


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def always_draws(func: Any) -> bool:
    """Attention and recurrent operators are tagged as random too, but draw only with dropout."""
    seeded = torch.Tag.nondeterministic_seeded in getattr(func, "tags", ())
    return seeded and "attention" not in func.__name__ and "rnn" not in func.__name__


class Rewind:
    """The state of the generator that an operator is about to draw from."""

    def __init__(self, arguments: Any, device: torch.device) -> None:
        given = [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, torch.Generator)]
        module: Any = torch if device.type == "cpu" else torch.get_device_module(device)
        self._get = given[0].get_state if given else module.get_rng_state
        self._set = given[0].set_state if given else module.set_rng_state
        self._before = self._get()

    @property
    def drew(self) -> bool:
        return not torch.equal(self._before, self._get())

    @contextlib.contextmanager
    def again(self) -> Iterator[None]:
        """Draw the same numbers once more, unseen by the program."""
        now = self._get()
        self._set(self._before)
        try:
            yield
        finally:
            self._set(now)
