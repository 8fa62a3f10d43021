"""From pairs of times to a speed-up and its interval. docs/how-to/measure-speed.md has the reasons. No torch."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import NamedTuple

LEAST_PAIRS = 6  # with fewer, not even their whole range holds the median 19 times in 20

_MISSED = 0.05
_MARGIN = 1.05  # for what stays the same within a process, such as where its tensors lie
_TIGHT = 1.03
_STALLED = 0.3  # of all the time of a side


class Pair(NamedTuple):
    """Seconds for one call, from two blocks of calls that followed each other."""

    eager: float
    compiled: float


class Interval(NamedTuple):
    low: float
    high: float


def speedup_of(pairs: Sequence[Pair]) -> float:
    return statistics.median(eager / compiled for eager, compiled in pairs)


def interval_of(processes: Sequence[Sequence[Pair]]) -> Interval:
    """It covers what each process saw, since a process can be steadily lucky."""
    lows, highs = zip(*map(_in_one_process, processes), strict=True)
    return Interval(min(lows) / _MARGIN, max(highs) * _MARGIN)


def is_tight(pairs: Sequence[Pair]) -> bool:
    low, high = _in_one_process(pairs)
    return high / low < _TIGHT


def _in_one_process(pairs: Sequence[Pair]) -> Interval:
    """The sign test's interval for the median ratio, widened to the ratio of the total times.

    A coin decides which side of a pair runs first. So if both are equally fast, each ratio is as likely above 1 as
    below, whatever the noise looks like. But a median is blind to a stall in a few calls, which users do pay for.
    The totals leave out the pair at each end, since one stall is more likely the machine's, unless it is a long one.
    """
    pairs = sorted(pairs, key=lambda pair: pair.eager / pair.compiled)
    ratios, cut = [eager / compiled for eager, compiled in pairs], _left_out(len(pairs))
    whole, inner = ([sum(side) for side in zip(*part, strict=True)] for part in (pairs, pairs[1:-1]))
    least = (1 - _STALLED) * (1 - 2 / len(pairs))
    eager, compiled = inner if inner[0] > least * whole[0] and inner[1] > least * whole[1] else whole
    of_totals = eager / compiled
    return Interval(min(ratios[cut], of_totals), max(ratios[-1 - cut], of_totals))


def _left_out(count: int) -> int:
    """How many of the sorted ratios lie beyond each end."""
    cut, ways, tail = 0, count, 1 + count  # of the 2**count outcomes of the coin: those with at most cut + 1 heads
    while tail / 2**count <= _MISSED / 2:
        cut += 1
        ways = ways * (count - cut) // (cut + 1)
        tail += ways
    return cut
