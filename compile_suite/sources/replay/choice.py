"""Which of a callable's candidates are replayed. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from compile_suite.sources.replay.calls import Call


class Caps(NamedTuple):
    most: int = 16  # calls that each reach something new
    least: int = 4  # other shapes fill up to this many


class Choice(NamedTuple):
    calls: list[Call]  # in the order of the tests
    reaching: list[Call]  # those that are there for more than their shape


def choose(candidates: Sequence[Call], caps: Caps) -> Choice:
    """Again and again, take the call that adds the most lines, then options, then classes of numbers.

    A call with a problem is taken only once the others add nothing, so that it shows as a gap where it is one.
    """
    covered: tuple[set[Any], ...] = (set(), set(), set())

    def worth(call: Call) -> tuple[bool, bool, list[int]]:
        gains = [len(features - known) for features, known in zip(call.reached, covered, strict=True)]
        return (any(gains), not call.problem, gains)

    left, reaching = sorted(candidates, key=lambda call: call.rank), list[Call]()
    while left and len(reaching) < caps.most and worth(best := max(left, key=worth))[0]:
        left.remove(best)
        reaching.append(best)
        for features, known in zip(best.reached, covered, strict=True):
            known.update(features)
    chosen = list(reaching)
    for call in left:
        if len(chosen) < caps.least and all(call.digest != other.digest for other in chosen):
            chosen.append(call)
    return Choice(sorted(chosen, key=lambda call: (call.test, call.number)), reaching)
