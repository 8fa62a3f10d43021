"""The float64 rule for whole numbers, which rounding moves only across a step."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import torch

from compile_suite.comparison.findings import Worst, same, side_by_side
from compile_suite.comparison.structure import broken_structure, whole
from compile_suite.comparison.trace import Candidates, Float64Runs, Numbers, Trace
from compile_suite.eager.marks import Mark
from compile_suite.model import Kind
from compile_suite.model.comparison import MARGIN, Excuse, Finding, Findings, Want

_SMALL_RANGE = 16
_FEW = 16  # flips, too few to show a bias


def judge_integers(expected: Numbers, actual: Numbers, runs: Float64Runs | None, names: tuple[str, ...]) -> Findings:
    """Accept what a run gives, and what lies as near to that as the runs lie to each other.

    For a count, a quantised value or the bits of a float, nearness is that of the numbers. It is not for an index:
    a tie between elements 9 and 21 says nothing for element 15. So where the float64 run knows what an index chose
    among, nearness is that of the keys.

    Elements that are each acceptable may be wrong together. So the array must also have the structure that every run
    gives it, and must not flip far more often than they do, or mostly in one direction.
    """
    wrong, differing, varies = Worst(), Worst(), False
    others = (runs.exact, *runs.samples, *runs.probes) if runs else ()
    ties = _near_ties(runs.candidates, runs.exact, actual) if runs and runs.candidates else itertools.repeat(None)
    flips = torch.zeros(2, 2 + len(others), dtype=torch.int64)  # up and down from the exact run, for each run
    for (number, (eager, compiled, *wide)), tied in zip(side_by_side(expected, actual, *others), ties, strict=False):
        offending, gap = eager != compiled, (eager.double() - compiled.double()).abs()
        differing.add(number, offending, gap, eager, compiled)
        if runs:
            given, every = torch.stack(wide), torch.stack([compiled, eager, *wide])
            low, high = given.aminmax(dim=0)
            # Where no run varies or agrees with eager, float64 is as little to be trusted as it is for floats.
            credible = (low != high) | (low == eager) | runs.marks.may_side_with_float64
            if tied is None:
                near = _in_range(compiled, eager, low, high, is_packed=expected.dtype.itemsize <= 2)
            else:
                near = (given == compiled).any(0) | (tied & (given != eager).any(0))
            offending = offending & ~(credible & near)
            varies |= bool((low != high).any())
            flips += torch.stack([(every > wide[0]).sum(1), (every < wide[0]).sum(1)])
        wrong.add(number, offending, gap, eager, compiled)
    if wrong.count or not runs:
        finding = wrong.finding(Kind.VALUE, expected.shape, names)
    elif why := broken_structure(expected, actual, runs) or _bias(flips, runs):
        finding, varies = differing.finding(Kind.VALUE, expected.shape, names, f" ({why})"), False
    else:
        excuse = Excuse.TIE if runs.candidates else Excuse.STEP
        return Findings([Finding(None, f"{differing.count} of {math.prod(expected.shape)}", excuses=(excuse,))])
    return Findings([finding], Want.RUNS | Want.PROBES if runs and (varies or not runs.probes) else Want.RUNS)


def _bias(flips: torch.Tensor, runs: Float64Runs) -> str:
    """Where all values sit on an edge, a run flips half of them, and a correct mode may flip all in one direction."""
    (up, down), totals = flips[:, 0].tolist(), flips.sum(0)[1:]
    # In 16 bits a probe moves eight times as far as rounding does.
    usual = int(totals[: 2 + len(runs.samples)].max() if runs.marks & (Mark.NARROW | Mark.CAST) else totals.max())
    if up + down <= MARGIN * usual + _FEW and abs(up - down) <= 2 * usual + _FEW:
        return ""
    return f"{up} are above float64 and {down} below, where rounding moves {usual} in all"


def _in_range(
    compiled: torch.Tensor, eager: torch.Tensor, low: torch.Tensor, high: torch.Tensor, is_packed: bool
) -> torch.Tensor:
    """A few runs do not show the whole range of a count, or of some bits of a float, so that is widened."""
    width = high - low
    is_count = (width <= _SMALL_RANGE) | (width <= eager.abs() // 8) | is_packed
    slack = width * (is_count & (width > 1))
    return (torch.minimum(low, eager) - slack <= compiled) & (compiled <= torch.maximum(high, eager) + slack)


def _near_ties(candidates: Candidates, exact: Numbers, actual: Numbers) -> Iterator[torch.Tensor]:
    keys = whole(candidates.keys)
    indices = side_by_side(exact, actual, candidates.rows)
    for (_, (right, chosen, rows)), margins in zip(indices, candidates.margins.tensors(), strict=True):
        valid = chosen.clamp(0, keys.shape[1] - 1)
        first, second = keys[rows, right], keys[rows, valid]
        yield (chosen == valid) & (same(first, second) | ((first - second).abs() <= margins))


def is_flip(eager: int, compiled: int, runs: list[Trace], in_its_place: set[int | None], marks: Mark) -> bool:
    """The same rule for a Python integer or boolean.

    The float64 runs go on with the real one, so it is known by its value alone. Only where it was made from a float, as
    by ``round``, do they have another ``in_its_place``. If they all have the same other, they may simply be wrong.
    """
    narrow = marks.may_side_with_float64
    others = {other for other in in_its_place if other is not None and (narrow or len(in_its_place) > 1)}
    others = others.union(*((run.flips or {}).get(repr(eager), ()) for run in runs))
    if tied := [run.ties[eager] for run in runs if eager in run.ties and not isinstance(eager, bool)]:
        return compiled in others or (bool(others - {eager}) and compiled in tied[0])
    low, high = min({eager, *others}), max({eager, *others})
    slack = high - low if 1 < high - low <= max(_SMALL_RANGE, abs(eager) // 8) else 0
    return low - slack <= compiled <= high + slack
