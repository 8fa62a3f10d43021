"""The quick test for a long row of calls, of which only a few can be put to the float64 rule."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from compile_suite.comparison.findings import distance, same
from compile_suite.comparison.tolerance import bounds_for, lacks_digits
from compile_suite.comparison.trace import Numbers
from compile_suite.model.comparison import Gap, Rules

NO_GAP = Gap(0, 0, 0)


def gap_between(expected: Numbers, actual: Numbers, precision: torch.dtype, rules: Rules) -> Gap | None:
    """``NO_GAP`` within the tolerance. None if no size describes it."""
    if not (expected.dtype.is_floating_point or expected.dtype.is_complex):
        return None
    part = precision.to_real()
    rtol, total, excess = bounds_for(1, part, rules).rtol, 0.0, 0.0
    for eager, compiled in _chunks(expected, actual):
        size = eager.abs()
        over = float((eager - compiled).abs().sub_(size, alpha=rtol).max())
        if not math.isfinite(over):
            if not (same(eager, compiled) | (eager.isfinite() & compiled.isfinite())).all():
                return None
            size = size.nan_to_num(0, 0, 0)
            over = float((eager - compiled).abs().nan_to_num(0).sub_(size, alpha=rtol).max())
        if rules.strict:
            if not eager.is_complex() and ((eager == compiled) & (eager.signbit() != compiled.signbit())).any():
                return None
            over = math.inf if lacks_digits(size, distance(eager, compiled), part).any() else over
        total, excess = total + float(size.sum()), max(excess, over)
    if excess <= bounds_for(total / math.prod(expected.shape), part, rules).atol:
        return NO_GAP
    return measured_gap(expected, actual)


def measured_gap(expected: Numbers, actual: Numbers) -> Gap | None:
    error = size = worst = largest = 0.0
    for eager, compiled in _chunks(expected, actual):
        gaps, sizes = (eager - compiled).abs().nan_to_num(0).double(), eager.abs().nan_to_num(0, 0, 0).double()
        error, size = math.hypot(error, float(gaps.norm())), math.hypot(size, float(sizes.norm()))
        worst, largest = max(worst, float(gaps.max())), max(largest, float(sizes.max()))
    rms = error / math.sqrt(math.prod(expected.shape))
    return Gap(rms, error / size, worst / largest) if size else Gap(rms, math.inf, math.inf)


def _chunks(*arrays: Numbers) -> Iterator[list[torch.Tensor]]:
    for chunks in zip(*(array.tensors() for array in arrays), strict=True):
        yield [chunk.float() if chunk.itemsize < 4 else chunk for chunk in chunks]
