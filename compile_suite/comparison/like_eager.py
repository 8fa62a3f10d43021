"""The float64 rule's first step, which needs only the exact run and one pass over the numbers."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy
import torch

from compile_suite.comparison.casts import FEWEST_ZEROS
from compile_suite.comparison.findings import in_numpy
from compile_suite.comparison.tolerance import Bounds, is_same, lacks_digits
from compile_suite.comparison.trace import Numbers
from compile_suite.model.comparison import MARGIN

_CLASSES = 257  # one for the elements that agree exactly, and one for each exponent of a float32
_POOLED = 4  # the smallest elements, which have no smaller ones to be judged by


class Errors(NamedTuple):
    of_eager: float  # as root mean squares
    of_mode: float
    may_be_wiped: bool  # eager has only noise, or has numbers where float64 has zeros


class _Tally:
    """Eager's and the mode's, summed over the array, and the largest in each class of magnitude."""

    def __init__(self) -> None:
        self.sums = numpy.zeros(5)  # of products with the exact value, and of squares: see ``add``
        self.members = numpy.zeros(_CLASSES, numpy.int64)
        self.of_eager, self.to_excuse = (torch.zeros(_CLASSES, dtype=torch.float64) for _ in range(2))

    def add(self, eager: numpy.ndarray, mode: numpy.ndarray, exact: numpy.ndarray, bounds: Bounds, small: bool) -> None:
        size, gap, ours, theirs = abs(exact), abs(eager - mode), eager - exact, mode - exact
        pairs = ((exact, exact), (ours, ours), (theirs, theirs), (exact, ours), (exact, theirs))
        self.sums += [numpy.vdot(*pair).real for pair in pairs]
        over = gap - bounds.atol - bounds.rtol * size
        if small:
            over = numpy.maximum(over, gap * lacks_digits(abs(eager), gap, bounds.dtype))
        exponents = size.astype(numpy.float32, copy=False).view(numpy.int32) >> 23
        classes = torch.from_numpy(((exponents + 1) * (gap > 0)).astype(numpy.int64))
        self.members += numpy.bincount(classes.numpy(), minlength=_CLASSES)
        for largest, errors in ((self.of_eager, abs(ours)), (self.to_excuse, over)):
            largest.scatter_reduce_(0, classes, torch.from_numpy(errors.astype(numpy.float64)), "amax")


@numpy.errstate(all="ignore")
def errors_if_like_eagers(
    expected: Numbers, actual: Numbers, exact: Numbers, bounds: Bounds, small: bool
) -> Errors | None:
    """The errors of eager and the mode, if the mode is wrong only as eager is. Otherwise more runs must tell.

    Nearly every correct program is settled here. Eager's own errors show how much rounding there is, but one number
    says little about one element. So an element is held against all those that are about as large, or smaller: it may
    be some times as far from eager as eager is from float64 in any of them. An element that is small by cancellation
    has neighbours with the error of their terms, and one that is small by nature has none to hide behind.

    An error of eager's counts only if it is plainly rounding, so a step or a wrong float64 run excuses nothing. The
    whole array must also pass the tests of bias and scale that ``judge_floats`` describes. With ``small``, the
    tolerance does not cover an element without a correct digit.
    """
    tally, count, eps = _Tally(), math.prod(expected.shape), torch.finfo(bounds.dtype).eps
    for _, (eager, mode, true) in in_numpy(expected, actual, exact):
        if not math.isfinite(abs(eager - mode + true).max()):
            finite = numpy.isfinite(eager) & numpy.isfinite(mode) & numpy.isfinite(true)
            if not (finite | is_same(eager, mode)).all():
                return None
            eager, mode, true = (numpy.where(finite, run, 0) for run in (eager, mode, true))
        tally.add(eager, mode, true, bounds, small)
    size, of_eager, of_mode = (math.sqrt(total / count) for total in tally.sums[:3])
    if not (numpy.isfinite(tally.sums).all() and of_eager and of_mode <= MARGIN * of_eager + bounds.rtol * size):
        return None
    if of_eager >= size / 10:  # what cancels to noise has no size to scale the tolerance by
        is_within = tally.to_excuse.max() + bounds.atol <= bounds.unscaled_atol
        return Errors(of_eager, of_mode, True) if is_within else None
    eagers_factor, factor = tally.sums[3:] / tally.sums[0]
    if min(abs(factor), abs(factor - eagers_factor)) > max(bounds.rtol, MARGIN * abs(eagers_factor), of_eager / size):
        return None
    seen, magnitudes = tally.of_eager.numpy()[1:], numpy.ldexp(1.0, numpy.arange(_CLASSES - 1) - 126)
    envelope = numpy.maximum.accumulate(seen * (seen <= math.sqrt(eps) * numpy.maximum(magnitudes, size)))
    pooled = numpy.searchsorted(tally.members[1:].cumsum(), min(_POOLED, count // 16))
    held_against = numpy.maximum(numpy.arange(_CLASSES - 1) + 1, pooled if pooled < len(seen) else 0)
    # In 32 bits, simulated rounding would allow ten times what eager shows. In 16 it would allow no more.
    margin = MARGIN if bounds.dtype.itemsize < 4 else 2 * MARGIN
    allowed = margin * envelope[held_against.clip(max=len(seen) - 1)]
    is_within = (tally.to_excuse.numpy()[1:] <= allowed).all()
    return Errors(of_eager, of_mode, bool(tally.members[1] >= FEWEST_ZEROS)) if is_within else None
