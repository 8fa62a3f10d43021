"""The calls that are timed: those that a target gives, each with the backward that ``check`` makes of it."""

from __future__ import annotations

import contextlib
import functools
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from compile_suite.standalone.accelerators import wait_for
from compile_suite.standalone.backward import dense_form, with_cotangents
from compile_suite.standalone.reach import Reach, leaves_behind
from compile_suite.standalone.run import Arguments
from compile_suite.timing.agreement import copy_of


class Side(NamedTuple):
    """Eager, or the mode."""

    calls: Sequence[Callable[[], Any]]
    around: Callable[[], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext  # a block of calls


class Workload:
    """A round is each call once. Both sides use the same weights and arguments, so neither has better addresses."""

    def __init__(self, function: Any, calls: list[Arguments], device: torch.device, without_gradients: str) -> None:
        self.function, self.calls, self.device = function, [*map(_with_own_graph, calls)], device
        self.block = getattr(torch, without_gradients) if without_gradients else contextlib.nullcontext
        self._leaves: dict[int, list[torch.Tensor]] = {}  # of each call that has been made
        self._cotangents: dict[object, list[torch.Tensor]] = {}

    @property
    def has_backward(self) -> bool:
        return any(self._leaves.values())

    def calls_of(self, function: Callable[..., Any]) -> list[Callable[[], Any]]:
        return [functools.partial(function, *args, **kwargs) for args, kwargs in self.calls]

    def seconds(self, side: Side, rounds: int = 1) -> float:
        with side.around(), self.block():
            wait_for(self.device)
            started = time.perf_counter()
            for _ in range(rounds):
                for number, call in enumerate(side.calls):
                    self._finish(number, call())
            wait_for(self.device)
            return time.perf_counter() - started

    def results(self, side: Side) -> list[list[torch.Tensor]]:
        """Of one round: copies of each call's outputs, and of its gradients."""
        kept: list[list[torch.Tensor]] = []
        with side.around(), self.block():
            for number, call in enumerate(side.calls):
                result = call()
                kept.append([copy_of(dense_form(it.detach())) for it in _tensors_in(result, set())])
                self._finish(number, result, kept)
        return kept

    def checksum(self) -> str:
        modules = (it for it in Reach(self.function, self.calls).objects if isinstance(it, torch.nn.Module))
        tensors = [*_tensors_in(self.calls, set()), *(it for module in modules for it in module.parameters(False))]
        return f"{zlib.crc32(repr(sorted((str(it.dtype), it.numel()) for it in tensors)).encode()):08x}"

    def _finish(self, number: int, result: Any, kept: list[list[torch.Tensor]] | None = None) -> None:
        if self._leaves.get(number) == []:
            return
        outputs = [dense_form(it) for it in _tensors_in(result, set()) if it.grad_fn]
        if number not in self._leaves:
            self._leaves[number] = leaves_behind(outputs)
        if (key := (number, *(it.shape for it in outputs))) not in self._cotangents:
            self._cotangents[key] = with_cotangents({str(place): it for place, it in enumerate(outputs)})[1]
        if outputs:
            torch.autograd.backward(outputs, self._cotangents[key])
        if kept is not None and self._leaves[number]:
            kept.append([copy_of(dense_form(it.grad)) for it in self._leaves[number] if it.grad is not None])
        for leaf in self._leaves[number]:  # as zero_grad does
            leaf.grad = None


def _with_own_graph(call: Arguments) -> Arguments:
    """What an argument was computed from is no part of the call, and allows only one backward."""

    def cut(value: Any) -> Any:
        return value.detach().requires_grad_() if isinstance(value, torch.Tensor) and value.grad_fn else value

    return (*map(cut, call[0]),), {name: cut(value) for name, value in call[1].items()}


def _tensors_in(value: Any, seen: set[int]) -> Iterator[torch.Tensor]:
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        yield value
    elif not callable(value):
        is_sequence = isinstance(value, (list, tuple, set))
        for part in value if is_sequence else (value if isinstance(value, Mapping) else _fields(value)).values():
            yield from _tensors_in(part, seen)


def _fields(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
    return {**slots, **getattr(value, "__dict__", {})}
