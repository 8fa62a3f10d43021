"""Calls that an exported program has not seen. It is nearly always right on its example."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Arguments
from compile_suite.standalone.shapes import (
    Dimensions,
    bounds_of,
    declared_dimensions,
    inferred_dimensions,
    is_hint,
    is_plain_tensor,
    leaves_by_path,
    linear_form,
    with_leaves,
)

Sizes = dict[tuple[str, int], int]  # as in ``Dimensions``

_MOST_NUMBERS = 1 << 24  # in the inputs of a call at the top of a range
_NUMBERS_PER_INTEGER = 1 << 10  # it is most often a token, which becomes a row of numbers at once


class LaterCall(NamedTuple):
    what: str
    arguments: Arguments | None  # none where it is too large to make


def later_calls(function: Any, calls: Sequence[Arguments], dynamic_shapes: Any, artifact: str = "") -> list[LaterCall]:
    """New values; then each dynamic dimension at its edges while the others stay; and then all at their least."""
    example, dimensions = calls[0], declared_dimensions(function, calls[0], dynamic_shapes)
    if dynamic_shapes is None and not artifact:  # which need not serve more sizes than it is given
        dimensions = inferred_dimensions(calls, example)
    tensors = [it for it in leaves_by_path(example).values() if is_plain_tensor(it)]
    repeats = len({*map(id, tensors)}) < len(tensors)
    later = [LaterCall("new values" + ", and no tensor given twice" * repeats, renewed(example))] * bool(tensors)
    for what, change in (("integers one lower", _lowered), ("a one among zeros", _raised)):
        if any(_is_constant(it) and not change(it).equal(it) for it in tensors):
            changed = with_leaves(renewed(example), lambda _, it, change=change: change(it) if _is_constant(it) else it)  # type: ignore[misc]
            later.append(LaterCall(what, changed))
    ranges = _ranges(example, dimensions)
    for name, together in ranges.items():
        for size, fits in _edges(example, together):
            later.append(LaterCall(f"{name} = {size}", renewed(example, _sizes(together, size)) if fits else None))
    if len(ranges) > 1:
        least = {name: max(1, _bounds(together)[0]) for name, together in ranges.items()}
        sizes = {place: it for name, size in least.items() for place, it in _sizes(ranges[name], size).items()}
        later.append(
            LaterCall(" and ".join(f"{name} = {size}" for name, size in least.items()), renewed(example, sizes))
        )
    return later


def resetting(function: Any, calls: Sequence[Arguments]) -> Callable[[], None]:
    """What gives the buffers their present values again. Otherwise earlier calls may leave no room in a cache."""
    modules = [it for it in Reach(function, calls).objects if isinstance(it, torch.nn.Module)]
    first = [(it, name, buffer.clone()) for it in modules for name, buffer in it.named_buffers(recurse=False)]

    def reset() -> None:
        for module, name, values in first:
            buffer = getattr(module, name)
            if is_plain_tensor(buffer) and buffer.shape == values.shape and not buffer.equal(values):
                with torch.inference_mode(buffer.is_inference()):
                    buffer.detach().copy_(values)

    return reset


def _is_constant(value: Any) -> bool:
    """Such as one position, or a mask of ones. Mixing changes nothing in it."""
    is_tensor = type(value) is torch.Tensor and is_plain_tensor(value) and not value.is_quantized and value.numel() > 0
    return is_tensor and not value.is_complex() and bool((value == value.flatten()[0].real.int()).all())


def _lowered(tensor: torch.Tensor) -> torch.Tensor:
    """Only at the end of each row, which makes a mask one of padding."""
    return _with_last(tensor, max(0, int(tensor.flatten()[0]) - 1)) if tensor.flatten()[0] > 0 else tensor


def _raised(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.any() else _with_last(tensor, 1)


def _with_last(tensor: torch.Tensor, value: int) -> torch.Tensor:
    torch.atleast_1d(changed := tensor.clone())[..., -1] = value
    return changed


def _ranges(example: Arguments, dimensions: Dimensions) -> dict[str, Dimensions]:
    """The dimensions that change together. Those that have no name are taken to, if they have one size."""
    leaves, ranges = leaves_by_path(example), dict[str, Dimensions]()
    for (path, axis), dim in dimensions.items():
        name = f"each size {leaves[path].shape[axis]}" if is_hint(dim) else linear_form(dim)[0].__name__
        ranges.setdefault(name, {})[path, axis] = dim
    return ranges


def _bounds(together: Dimensions) -> tuple[int, int | None]:
    bounds = [bounds_of(linear_form(dim)[0]) for dim in together.values()]
    return max(least for least, _ in bounds), min((most for _, most in bounds if most is not None), default=None)


def _sizes(together: Dimensions, value: int) -> Sizes:
    return {place: linear_form(dim)[1] * value + linear_form(dim)[2] for place, dim in together.items()}


def _edges(example: Arguments, together: Dimensions) -> Iterator[tuple[int, bool]]:
    """Each value, and whether its call is small enough. Torch's default for the least is 0, so that is not tried."""
    (path, axis), dim = next(iter(together.items()))
    _, factor, offset = linear_form(dim)
    own, (least, most) = (leaves_by_path(example)[path].shape[axis] - offset) // factor, _bounds(together)
    fitting = top = 2 * own + 1 if most is None else most
    while fitting > 2 * own + 1 and _weight(example, _sizes(together, fitting)) > _MOST_NUMBERS:
        fitting //= 2
    for value in sorted({1, 2, least, fitting, top} - {0, own}):
        if least <= value <= top:
            yield value, value <= fitting


def _weight(example: Arguments, sizes: Sizes) -> int:
    tensors = {path: it for path, it in leaves_by_path(example).items() if is_plain_tensor(it)}
    is_token = {path: it.dtype in (torch.int32, torch.int64) for path, it in tensors.items()}
    return max(
        _shape(path, it, sizes).numel() * (_NUMBERS_PER_INTEGER if is_token[path] else 1)
        for path, it in tensors.items()
    )


def _shape(path: str, tensor: torch.Tensor, sizes: Sizes) -> torch.Size:
    return torch.Size(sizes.get((path, axis), size) for axis, size in enumerate(tensor.shape))


def renewed(example: Arguments, sizes: Sizes | None = None) -> Arguments:
    """The same call with other tensors, each of which is made from the example's numbers.

    They are mixed along the last axis, and fractions are made somewhat smaller. So a probability stays one, an index
    stays in its range, and each row of a mask keeps its count.
    """
    generator = torch.Generator().manual_seed(0)

    def new(path: str, old: Any) -> Any:
        if not is_plain_tensor(old) or type(old) is not torch.Tensor or not old.numel() or old.is_quantized:
            return old
        values, shape = old.detach().cpu(), _shape(path, old, sizes or {})
        for axis, size in enumerate(shape):
            is_mixed = axis == old.ndim - 1 and size == old.shape[axis]
            order = torch.randperm(size, generator=generator) if is_mixed else torch.arange(size) % old.shape[axis]
            values = values.index_select(axis, order)
        if shape == old.shape and values.equal(old.cpu()):  # its rows are constant, or have one element
            values = values.roll((1,) * old.ndim, (*range(old.ndim),)) if old.ndim else values
        if old.is_floating_point() and old.itemsize > 1 and (not old.any() or (old != old.round()).any()):
            factors = 1 - torch.rand(shape, generator=generator) / 2
            values = values * factors if old.any() else factors
        like: Any = {"dtype": old.dtype, "device": old.device}
        if shape == old.shape and 0 not in old.stride():
            return torch.empty_strided(shape, old.stride(), **like).copy_(values)
        return torch.empty_permuted(shape, old.dim_order(), **like).copy_(values)

    with torch.device("cpu"):
        return with_leaves(example, new)
