"""The backward passes that the harness begins."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compile_suite.standalone.reach import leaves_behind

Outputs = dict[str, torch.Tensor]  # by their paths

MOST_OUTPUTS = 8  # that are differentiated alone


def backpropagate(outputs: Outputs, retain_graph: bool = False) -> None:
    torch.autograd.backward(*with_cotangents(outputs), retain_graph=retain_graph)


def keep_gradients(outputs: Outputs) -> None:
    """Under CUDA graphs a new ``.grad`` is the graph's own memory, which the next call writes over."""
    for leaf in _leaves_of([*outputs.values()]):
        leaf.grad = None if leaf.grad is None else leaf.grad.clone()


def cotangent(output: torch.Tensor, path: str) -> torch.Tensor:
    """A uniform one hides many errors."""
    generator = torch.Generator().manual_seed(zlib.crc32(path.encode()))
    dtype = torch.complex64 if output.is_complex() else torch.float32
    return torch.randn(output.shape, generator=generator, dtype=dtype, device="cpu").to(output.device, output.dtype)


def with_cotangents(outputs: dict[str, Any]) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    dense = {path: dense_form(output) for path, output in outputs.items()}
    return [*dense.values()], [_in_the_form_of(output, cotangent(output, path)) for path, output in dense.items()]


def dense_form(output: torch.Tensor) -> torch.Tensor:
    if output.is_nested:
        return output.values()
    return output if output.layout == torch.strided else output.to_dense()


def _in_the_form_of(output: Any, weights: torch.Tensor) -> torch.Tensor:
    """A compiled backward expects the cotangent of a subclass to be of that subclass."""
    if not hasattr(output, "__tensor_flatten__"):
        return weights
    if type(output).__name__ == "AsyncCollectiveTensor":
        return weights
    if type(output).__name__ == "DTensor":  # the gradient of a partial sum is the same on every rank
        dtensors = sys.modules["torch.distributed.tensor"]
        placements = [dtensors.Replicate() if it.is_partial() else it for it in output.placements]
        return dtensors.distribute_tensor(weights, output.device_mesh, placements, src_data_rank=None)
    names, context = output.__tensor_flatten__()
    inner = {name: getattr(output, name) for name in names}
    if any(part.dtype != output.dtype or part.numel() > weights.numel() for part in inner.values()):
        return weights  # such as quantised codes, which are no gradient
    for name, part in inner.items():
        inner[name] = _in_the_form_of(part, weights.flatten()[: part.numel()].view(part.shape).clone())
    return type(output).__tensor_unflatten__(inner, context, output.shape, weights.stride())


def ways_to_differentiate(outputs: Outputs) -> Iterator[tuple[str, str, Callable[[], dict[str, Any] | None]]]:
    """The steps of the variation ``backward``: the value of a ``Backward``, its output, and what makes it.

    Each keeps the graph, and may return more to observe.
    """
    several = dict(list(outputs.items())[:MOST_OUTPUTS]) if len(outputs) > 1 else {}
    for path, output in several.items():
        yield "alone", path, functools.partial(backpropagate, {path: output}, retain_graph=True)
    yield "twice", "", functools.partial(_twice, outputs)
    for path in several:
        yield "between", path, functools.partial(_between, path, several)
    yield "create_graph", "", functools.partial(_through_gradients, outputs)


def differentiate_every_way(outputs: Outputs, last: tuple[str, str] | None = None) -> dict[str, Any] | None:
    """For a script. The gradients and the error of the ``last`` step are left for it to look at."""
    for way, path, differentiate in ways_to_differentiate(outputs):
        if (way, path) == last:
            for leaf in _leaves_of([*outputs.values()]):
                leaf.grad = None
            return differentiate()
        with gradients_set_aside(outputs), contextlib.suppress(Exception):
            differentiate()
    return None


def _leaves_of(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return leaves_behind(tensors) + [tensor for tensor in tensors if tensor.is_leaf]


def _twice(outputs: Outputs) -> None:
    for _ in range(2):
        backpropagate(outputs, retain_graph=True)


def _between(path: str, outputs: Outputs) -> dict[str, Any]:
    tensors, cotangents = with_cotangents({path: outputs[path]})
    others = {other: output for other, output in outputs.items() if other != path}
    gradients = torch.autograd.grad(tensors, [*others.values()], cotangents, retain_graph=True, allow_unused=True)
    return {"between": dict(zip(others, gradients, strict=True))}


def _through_gradients(outputs: Outputs) -> None:
    """A penalty on the gradients, as in training on forces."""
    tensors, cotangents = with_cotangents(outputs)
    leaves = _leaves_of(tensors)
    gradients = torch.autograd.grad(tensors, leaves, cotangents, create_graph=True, allow_unused=True)
    attached = [gradient.to_dense() for gradient in gradients if gradient is not None and gradient.requires_grad]
    if attached:
        torch.autograd.backward(attached, [gradient.detach() for gradient in attached], retain_graph=True)


@contextlib.contextmanager
def gradients_set_aside(outputs: Outputs) -> Iterator[None]:
    """Start from no gradients, and leave those of the program as they were."""
    leaves = _leaves_of([*outputs.values()])
    kept = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    try:
        yield
    finally:
        for leaf, gradient in zip(leaves, kept, strict=True):
            leaf.grad = gradient


@contextlib.contextmanager
def as_for_backward() -> Iterator[None]:
    """Whatever block the call was made in, torch wants its backward outside autocast."""
    with torch.enable_grad(), torch._C._DisableAutocast(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield
