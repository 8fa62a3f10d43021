"""The first and cheapest test of two arrays: the tolerance of docs/reference/comparison.md."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy
import torch

from compile_suite.comparison.findings import Worst, in_numpy
from compile_suite.comparison.trace import Numbers
from compile_suite.model.comparison import Rules

_RTOL = {torch.float16: 1e-3, torch.bfloat16: 1.6e-2, torch.float32: 1.3e-6, torch.float64: 1e-7}


class Bounds(NamedTuple):
    rtol: float
    atol: float  # scaled down for a tensor of small values
    unscaled_atol: float
    dtype: torch.dtype


@dataclass
class Offenders:
    values: Worst = field(default_factory=Worst)
    nonfinite: Worst = field(default_factory=Worst)
    zeros: Worst = field(default_factory=Worst)  # of the other sign
    small: int = 0  # the elements that are within the tolerance, and yet have no digit in common


def bounds_for(mean: float, part: torch.dtype, rules: Rules) -> Bounds:
    """For an array whose elements have this mean size."""
    is_float8 = part.itemsize == 1  # one step is 6% or more, so only an edge excuses it
    rtol = _RTOL.get(part, 0.0) if rules.rtol is None else rules.rtol
    if rules.atol is not None:
        return Bounds(rtol, rules.atol, rules.atol, part)
    atol = 0.0 if is_float8 else 1e-7 if part == torch.float64 else 1e-5
    return Bounds(rtol, max(atol * min(1.0, mean), rules.least_atol), atol, part)


@numpy.errstate(all="ignore")
def mean_size(array: Numbers) -> float:
    total = 0.0
    for _, (chunk,) in in_numpy(array):
        size = abs(chunk)
        total += float(part if math.isfinite(part := size.sum()) else size[numpy.isfinite(size)].sum())
    return total / math.prod(array.shape)


@numpy.errstate(all="ignore")
def offenders(expected: Numbers, actual: Numbers, bounds: Bounds) -> Offenders:
    found = Offenders()
    for number, (eager, compiled) in in_numpy(expected, actual):
        size, gap = abs(eager), abs(eager - compiled)
        beyond = gap > bounds.atol + bounds.rtol * size
        if not math.isfinite(gap.max()):
            finite = numpy.isfinite(eager) & numpy.isfinite(compiled)
            found.nonfinite.add(number, ~finite & ~is_same(eager, compiled), gap, eager, compiled)
            beyond, gap = beyond & finite, numpy.where(finite, gap, 0)
        found.values.add(number, beyond, gap, eager, compiled)
        found.small += int(numpy.count_nonzero(lacks_digits(size, gap, bounds.dtype) & ~beyond))
        if not size.min() > 0 and not numpy.iscomplexobj(eager):
            flipped = (eager == 0) & (compiled == 0) & (numpy.signbit(eager) != numpy.signbit(compiled))
            found.zeros.add(number, flipped, gap, eager, compiled)
    return found


def is_same(first: numpy.ndarray, second: numpy.ndarray) -> numpy.ndarray:
    if numpy.iscomplexobj(first):
        return is_same(first.real, second.real) & is_same(first.imag, second.imag)
    return (first == second) | (numpy.isnan(first) & numpy.isnan(second))


def lacks_digits(size: Any, gap: Any, dtype: torch.dtype) -> Any:
    """Whether not even the first digit agrees. Subnormal numbers have few digits, and may be flushed."""
    return (gap > size / 10) & (size >= torch.finfo(dtype).tiny)
