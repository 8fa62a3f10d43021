"""Runs a candidate in eager, to learn whether it is a valid call and what it exercises."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch

from compile_suite.conformance.candidate import Candidate, as_leaf
from compile_suite.eager.passive import PassiveMode, in_backward, tensors_in
from compile_suite.eager.tensors import can_backpropagate, materialized
from compile_suite.standalone.backward import with_cotangents
from compile_suite.standalone.samples import function_of

_UNLOGGED = contextlib.nullcontext()


@dataclass(frozen=True, eq=False)
class Trial:
    candidate: Candidate
    result: Any
    values: list[Any]  # its results, and then its arguments as it left them
    operators: frozenset[Any]  # of its backward too
    forward_operators: frozenset[Any]
    differentiated: bool
    gradients: list[Any]

    @property
    def strides(self) -> list[list[int]]:
        """Those of its results that mean something."""
        results = [it for it in tensors_in(self.result) if it.layout == torch.strided and it.numel()]
        return [[step for step, size in zip(it.stride(), it.shape, strict=True) if size > 1] for it in results]

    def equals(self, other: Trial) -> bool:
        return _are_close(self.values, other.values)

    def has_gradients_of(self, other: Trial) -> bool:
        return _are_close(self.gradients, other.gradients)


def _are_close(some: list[Any], others: list[Any]) -> bool:
    try:
        torch.testing.assert_close(some, others, equal_nan=True)
    except (AssertionError, TypeError, ValueError, RuntimeError):
        return False
    return True


class _Operators(PassiveMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[Any] = set()
        self.forward: set[Any] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.add(func)
        if not in_backward():
            self.forward.add(func)
        return func(*args, **(kwargs or {}))


def attempt(candidate: Candidate, backward: bool = False) -> Trial | None:
    """None if eager refuses it."""
    given, log = candidate.copied(), _Operators()
    try:
        result, differentiates = _call(given, backward)
        parts = [it.zero_() if candidate.undefined else it for it in tensors_in(result)]
        values = [materialized(it).to_dense() for it in (*parts, *given.tensors)]
        gradients = [materialized(it.grad).to_dense() for it in given.tensors if it.is_leaf and it.grad is not None]
    except Exception:
        return None
    if result is NotImplemented:  # as from __rsub__
        return None
    if backward:  # in a call of its own, since under a dispatch mode ATen skips some of its checks
        with contextlib.suppress(Exception):
            _call(candidate.copied(), backward, log)
    values += [result] * (not parts)
    return Trial(candidate, result, values, frozenset(log.seen), frozenset(log.forward), differentiates, gradients)


def _call(given: Candidate, backward: bool, log: Any = _UNLOGGED) -> tuple[Any, bool]:
    torch.default_generator.manual_seed(0)
    with log:
        result = function_of(given.function)(*given.args, **given.kwargs)
        result = result if given.after is None else given.after(result)
    outputs = [it for it in tensors_in(result) if backward and can_backpropagate(it)]
    if outputs:
        cotangents = with_cotangents({f"out[{number}]": it for number, it in enumerate(outputs)})
        with log:
            torch.autograd.backward(*cotangents)
    return result, bool(outputs)


def differentiated(candidate: Candidate) -> Trial | None:
    """With gradients for as many of its tensors as eager can give them for."""
    return next(filter(None, (attempt(way, backward=True) for way in _ways(candidate))), None)


def _ways(candidate: Candidate) -> Iterator[Candidate]:
    first = next(iter(candidate.tensors), None)
    for wanted in (lambda it: True, lambda it: it.requires_grad, lambda it: it is first):
        way = candidate.mapped(lambda it, wanted=wanted: as_leaf(it, wanted(it)))  # type: ignore[misc]
        yield replace(way, after=None)
        if way.after:
            yield way
    yield undifferentiated(candidate)


def undifferentiated(candidate: Candidate) -> Candidate:
    return candidate.mapped(torch.Tensor.detach, after=None)
