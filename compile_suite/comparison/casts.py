"""A cast that the program wrote is meant. A compiler may drop it, unless the result consists of its rounding."""

from __future__ import annotations

import math

import torch

from compile_suite.comparison.findings import Worst, side_by_side
from compile_suite.comparison.trace import Float64Runs, Numbers
from compile_suite.model import Kind
from compile_suite.model.comparison import Finding

KEEPS_CASTS = "torch._inductor.config.emulate_precision_casts = True keeps"
_NEAR = 1 / 16  # of the distance between eager and float64
_ON = 1 / 1000
_SHARE = 1 / 4
_SHARE_OF_ZEROS = 1 / 200
FEWEST_ZEROS = 4


def judge_casts(expected: Numbers, actual: Numbers, runs: Float64Runs, names: tuple[str, ...]) -> Finding | None:
    """The finding, if dropping casts wipes out the result, as it does the residual of a fake quantisation.

    The exact run drops every cast, so a mode that agrees with it looks more precise than eager. It has lost the
    result instead if these hold for a quarter of the elements:

    - Eager and the exact run have nothing in common, and the mode sides with the exact run.
    - A float64 run that keeps the casts sides with eager, so no other rounding is the cause.
    - No run with simulated rounding lands on the exact one. If one does, the element lies at a step by chance.

    A sum that cancels meets those by chance now and then, but it does not become exactly zero. So far fewer elements
    will do if the exact run has zeros there, as where a residual is one part of a tensor, or is mostly padding.
    """
    zeros = nonzero = 0
    wiped, arrays = Worst(), (expected, actual, runs.exact, runs.with_casts or expected, *runs.samples, *runs.probes)
    for number, columns in side_by_side(*arrays):
        eager, mode, exact, kept, *noisy = (it if it.is_complex() else it.double() for it in columns)
        size = torch.where(exact.isfinite(), torch.maximum(eager.abs(), exact.abs()), eager.abs())
        gap = torch.where(exact.isfinite(), (eager - exact).abs(), size)
        lost = (gap > size / 2) & _is_near(mode, exact, gap * _NEAR) & _is_near(kept, eager, gap * _NEAR)
        for run in noisy:
            lost &= ~_is_near(run, exact, gap * _ON)
        wiped.add(number, lost, gap, *columns[:3])
        zeros, nonzero = zeros + int((lost & (exact == 0)).sum()), nonzero + int(eager.count_nonzero())
    if wiped.count < _SHARE * math.prod(expected.shape) and zeros < max(FEWEST_ZEROS, _SHARE_OF_ZEROS * nonzero):
        return None
    remark = f" (this is the rounding of a cast that was dropped; {KEEPS_CASTS} it)"
    return wiped.finding(Kind.VALUE, expected.shape, names, remark)


def _is_near(first: torch.Tensor, second: torch.Tensor, within: torch.Tensor) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan()) | ((first - second).abs() <= within)
