"""Backends with a fault of a chosen size: ``accuracy_faults:result_1000`` is 1000 parts in a million off."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def _with_wrong_gradient(value: torch.Tensor, size: float) -> torch.Tensor:
    value = value.view_as(value)
    value.register_hook(lambda gradient: gradient * (1 + size))
    return value


def _result(graph: Any, size: float, *inputs: Any) -> list[Any]:
    return [value * (1 + size) for value in graph(*inputs)]


def _gradient(graph: Any, size: float, *inputs: Any) -> Any:
    return graph(*(_with_wrong_gradient(value, size) if value.requires_grad else value for value in inputs))


def _element(graph: Any, size: float, *inputs: Any) -> list[Any]:
    """The element of median size, so that the fault is neither the easiest nor the hardest to see."""
    first, *rest = graph(*inputs)
    factor = torch.ones(first.numel(), dtype=torch.float64)
    factor[first.detach().abs().flatten().argsort()[first.numel() // 2]] += size
    return [first + (first.detach() * (factor.view(first.shape) - 1)).to(first.dtype), *rest]


def _layer(graph: Any, size: float, *inputs: Any) -> Any:
    """The gradient of one weight: the first of the shape that a block's MLP begins with."""
    index = next(index for index, value in enumerate(inputs) if value.shape == (128, 32))
    return graph(*inputs[:index], _with_wrong_gradient(inputs[index], size), *inputs[index + 1 :])


_FAULTS = {"result": _result, "gradient": _gradient, "element": _element, "layer": _layer}


@functools.cache
def __getattr__(name: str) -> Callable[..., Any]:
    kind, _, millionths = name.partition("_")
    if kind not in _FAULTS:
        raise AttributeError(name)

    def backend(graph: Any, inputs: list[Any]) -> Callable[..., Any]:
        compiled = torch._dynamo.lookup_backend("inductor")(graph, inputs) if kind == "layer" else graph
        return functools.partial(_FAULTS[kind], compiled, int(millionths) / 1e6)

    return backend
