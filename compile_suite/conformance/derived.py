"""Further calls that are made from a given one: other layouts, values and sizes, in-place and ``out=`` forms."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from compile_suite.conformance.candidate import Candidate, as_leaf
from compile_suite.conformance.trial import Trial, attempt, differentiated, undifferentiated
from compile_suite.eager.passive import tensors_in

# An odd number of them, so that a kernel meets some in its vector loop and some in its tail.
_SPECIAL = (0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 3.0, 1e-4, 30.0, -30.0, 100.0, -100.0)
_NONFINITE = (math.inf, -math.inf, math.nan, 2.0)
_WIDE = 2**33


def _reversed(tensor: torch.Tensor) -> torch.Tensor:
    order = [*reversed(range(tensor.dim()))]
    return tensor.permute(order).contiguous().permute(order)


def _with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """The gaps hold other values of the same tensor, so that reading them is wrong and not fatal."""
    return torch.stack([tensor.flatten().roll(1).view(tensor.shape), tensor], -1)[..., 1]


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.dim() in (4, 5) else tensor


def other_layouts(trial: Trial) -> Iterator[Trial]:
    """The same values in other places in memory. An operator that sees the difference, as ``as_strided``, gets none."""
    base = trial.candidate
    if any(it.layout != torch.strided for it in base.tensors):
        return
    for layout in (_reversed, _with_gaps, _channels_last):
        moved = base.mapped(lambda it, layout=layout: as_leaf(layout(it.detach()), it.requires_grad))  # type: ignore[misc]
        if moved.name != base.name and (tried := attempt(moved, backward=True)) and tried.equals(trial):
            yield tried


def other_values(base: Candidate) -> Iterator[Trial]:
    """Values that have lost their pattern, such as a unit diagonal; large and small ones; ones with many ties."""

    def stirred(values: torch.Tensor) -> torch.Tensor:
        return values * (1 + torch.rand(values.shape, generator=torch.Generator().manual_seed(0)) / 2)

    changes: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
        "other": stirred,
        "large": lambda values: stirred(values) * 30,
        "small": lambda values: stirred(values) / 1000,
        "whole": lambda values: (values / 3).round(),
    }
    for word, change in changes.items():

        def changed(tensor: torch.Tensor, change: Any = change) -> torch.Tensor:
            if tensor.layout != torch.strided or not tensor.is_floating_point():
                return tensor
            return as_leaf(change(tensor.detach().double()).to(tensor.dtype), tensor.requires_grad)

        tried = attempt(base.mapped(changed, remark=f"with {word} values"), backward=True)
        if tried and all(it.double().isfinite().all() for it in tensors_in((tried.values, tried.gradients))):
            yield tried


def as_images(base: Candidate) -> Iterator[Trial]:
    """Only a tensor of four dimensions can be channels-last."""
    first, shape = base.args[0], (2, 3, 4, 5)
    images = torch.testing.make_tensor(shape, dtype=first.dtype, device="cpu") if torch.is_tensor(first) else shape
    yield from filter(None, [differentiated(replace(base, args=(images, *base.args[1:])))])


def special_values(base: Candidate, operands: int) -> Iterator[Trial]:
    """For an elementwise operator, each special value or pair of them. For a reduction, rows that hold some.

    They are not differentiated, since a gradient at a kink or a pole is a convention.
    """
    given = base.args[:operands]
    if not all(isinstance(it, torch.Tensor) and it.is_floating_point() for it in given):
        return
    values = torch.tensor(_SPECIAL + _NONFINITE, dtype=given[0].dtype)
    if operands == 2:
        tensors = [it.contiguous() for it in torch.meshgrid(values, values, indexing="ij")]
    else:
        tensors = [torch.stack([values, values.nan_to_num(1, 1, 1), values.nan_to_num(1, math.inf, 1)])]
    special = replace(base, args=(*tensors, *base.args[operands:]), remark="with special values")
    with_number = [replace(special, args=(tensors[0][:, 0].clone(), 1.5, *base.args[2:]))] * (operands == 2)
    yield from filter(None, (attempt(undifferentiated(it), backward=True) for it in (special, *with_number)))


def wide_integers(base: Candidate) -> Iterator[Trial]:
    """Many devices compute int64 in 32 bits. There is no such call where the true result overflows."""
    first, *rest = base.args
    if not (isinstance(first, torch.Tensor) and first.dtype == torch.int64):
        return
    wide = replace(base, args=(first * _WIDE + first, *rest), remark="with wide values")
    in_floats = attempt(wide.mapped(torch.Tensor.double))
    if in_floats and not all((it.double().abs() < 2**62).all() for it in tensors_in(in_floats.result)):
        return
    if (tried := attempt(wide, backward=True)) and not any(it.is_floating_point() for it in tensors_in(tried.result)):
        yield tried


def ties(base: Candidate) -> Iterator[Trial]:
    """They are at zero, which no rounding moves, so that a wrong index is not excused as a near tie."""
    first, *rest = (plain := undifferentiated(base)).args
    for word, values in (("smallest", first.clamp(min=0)), ("largest", first.clamp(max=0))):
        tied = replace(plain, args=(values, *rest), remark=f"with ties for the {word}")
        yield from filter(None, [attempt(tied, backward=True)])


def with_a_number(base: Candidate) -> Iterator[Trial]:
    """A Python number as one operand leads to another overload."""
    first, second, *rest = base.args
    number = 2.5 if base.tensors[0].is_floating_point() else 3
    for operands in ((first, number), (number, second)):
        yield from filter(None, [differentiated(replace(base, args=(*operands, *rest)))])


def longer(base: Candidate) -> Iterator[Trial]:
    """The database's reductions are shorter than one vector register."""
    first = base.args[0]
    values = torch.testing.make_tensor((5, 133), dtype=first.dtype, device="cpu", low=0, high=2)
    yield from filter(None, [differentiated(replace(base, args=(values, *base.args[1:])))])


def in_place_forms(base: Candidate, function: str) -> Iterator[Trial]:
    """On the caller's tensor, whose change is compared, and on a copy, which can be differentiated."""
    writing = replace(base, head=f"{base.head}_", function=function)
    if tried := attempt(undifferentiated(writing), backward=True):
        yield tried
        tried = differentiated(replace(writing, function=f"on_a_copy({function})", remark="on a copy"))
        if tried and tried.differentiated:
            yield tried


def _contiguous_ones(like: torch.Tensor) -> torch.Tensor:
    """Dynamo breaks the graph at any other ``out=``."""
    return torch.ones(like.shape, dtype=like.dtype)


def out_form(base: Candidate) -> Iterator[Trial]:
    plain = undifferentiated(base)
    if tried := attempt(plain):
        out = tree_map_only(torch.Tensor, _contiguous_ones, tried.result)
        out = tuple(out) if isinstance(out, tuple) else out
        yield from filter(None, [attempt(replace(plain, kwargs={**plain.kwargs, "out": out}), backward=True)])
