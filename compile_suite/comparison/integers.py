"""The float64 rule for whole numbers, which rounding moves only across a step."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch

from compile_suite.comparison.findings import Finding, Worst, same, side_by_side
from compile_suite.comparison.rounding import Float64Runs
from compile_suite.comparison.trace import Candidates, Numbers, Trace
from compile_suite.model import Kind

_SMALL_RANGE = 16


def judge_integers(
    expected: Numbers, actual: Numbers, runs: Float64Runs | None, narrow: bool, names: tuple[str, ...]
) -> Finding:
    """Accept what a run gives, and what lies as near to that as the runs lie to each other.

    For a count, a quantised value or the bits of a float, nearness is that of the numbers. It is not for an index:
    a tie between elements 9 and 21 says nothing for element 15. So where the float64 run knows what an index chose
    among, nearness is that of the keys.
    """
    wrong, excused, varies = Worst(), 0, False
    others = (runs.exact, *runs.samples, *runs.probes) if runs else ()
    ties = _near_ties(runs.candidates, runs.exact, actual) if runs and runs.candidates else itertools.repeat(None)
    for (number, (eager, compiled, *wide)), tied in zip(side_by_side(expected, actual, *others), ties, strict=False):
        offending = differing = eager != compiled
        if wide:
            given = torch.stack(wide)
            low, high = given.aminmax(dim=0)
            # Where no run varies or agrees with eager, float64 is as little to be trusted as it is for floats.
            credible = (low != high) | (low == eager) | narrow
            if tied is None:
                near = _in_range(compiled, eager, low, high, is_packed=expected.dtype.itemsize <= 2)
            else:
                near = (given == compiled).any(0) | (tied & (given != eager).any(0))
            offending = differing & ~(credible & near)
            varies |= bool((low != high).any())
        excused += int((differing & ~offending).sum())
        wrong.add(number, offending, (eager.double() - compiled.double()).abs(), eager, compiled)
    if not wrong.count:
        return Finding(None, f"{excused} at the edge of a step, or in a near tie")
    finding = wrong.finding(Kind.VALUE, expected.shape, names)
    finding.wants_probes = runs is not None and (not runs.probes or varies)
    return finding


def _in_range(
    compiled: torch.Tensor, eager: torch.Tensor, low: torch.Tensor, high: torch.Tensor, is_packed: bool
) -> torch.Tensor:
    """A few runs do not show the whole range of a count, or of some bits of a float, so that is widened."""
    width = high - low
    is_count = (width <= _SMALL_RANGE) | (width <= eager.abs() // 8) | is_packed
    slack = width * (is_count & (width > 1))
    return (torch.minimum(low, eager) - slack <= compiled) & (compiled <= torch.maximum(high, eager) + slack)


def _near_ties(candidates: Candidates, exact: Numbers, actual: Numbers) -> Iterator[torch.Tensor]:
    keys = torch.cat([*candidates.keys.tensors()]).view(candidates.keys.shape)
    indices = side_by_side(exact, actual, candidates.rows)
    for (_, (right, chosen, rows)), margins in zip(indices, candidates.margins.tensors(), strict=True):
        valid = chosen.clamp(0, keys.shape[1] - 1)
        first, second = keys[rows, right], keys[rows, valid]
        yield (chosen == valid) & (same(first, second) | ((first - second).abs() <= margins))


def is_flip(eager: int, compiled: int, runs: list[Trace], in_its_place: set[int | None], narrow: bool) -> bool:
    """The same rule for a Python integer or boolean.

    The float64 runs go on with the real one, so it is known by its value alone. Only where it was made from a float, as
    by ``round``, do they have another ``in_its_place``. If they all have the same other, they may simply be wrong.
    """
    others = {other for other in in_its_place if other is not None and (narrow or len(in_its_place) > 1)}
    others = others.union(*((run.flips or {}).get(repr(eager), ()) for run in runs))
    if tied := [run.ties[eager] for run in runs if eager in run.ties and not isinstance(eager, bool)]:
        return compiled in others or (bool(others - {eager}) and compiled in tied[0])
    low, high = min({eager, *others}), max({eager, *others})
    slack = high - low if 1 < high - low <= max(_SMALL_RANGE, abs(eager) // 8) else 0
    return low - slack <= compiled <= high + slack
