"""Which of a callable's candidates are replayed. No torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from compile_suite.sources.replay.calls import Call, Caps, Loop


class Choice(NamedTuple):
    calls: list[Call]  # in the order of the tests, and then the spare ones in that order
    reaching: list[Call]  # those that are there for more than their shape
    loops: list[Loop]


def choose(candidates: Sequence[Call], caps: Caps, spares: Sequence[Call] = (), loops: Sequence[Loop] = ()) -> Choice:
    """Again and again, take the call that adds the most lines, then options, then classes of numbers.

    A call with a problem is taken only once the others add nothing, so that it shows as a gap where it is one. Then
    come the loops, other shapes, and last the calls that differ from a chosen one only in their values, which need no
    compilation of their own.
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
    names = {call.name for call in reaching}
    fitting: list[Loop] = []
    for loop in loops:
        if len(more := names | {call.name for call in loop.calls}) <= caps.calls:
            names, fitting = more, [*fitting, loop]
    chosen, taken = list(reaching), {call.name for call in reaching}
    forms = {call.digest for call in chosen}

    def take(call: Call) -> None:
        if call.name not in taken and (call.name in names or len(names) < caps.calls):
            chosen.append(call)
            names.add(call.name)
            taken.add(call.name)
            forms.add(call.digest)

    for call in left:
        if len(chosen) < caps.least and call.digest not in forms:
            take(call)
    chosen.sort(key=lambda call: call.name)
    first_spare = len(chosen)
    for call in spares:
        if caps.is_given or call.digest in forms:
            take(call)
    return Choice([*chosen[:first_spare], *sorted(chosen[first_spare:], key=lambda it: it.name)], reaching, fitting)
