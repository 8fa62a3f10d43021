"""Checks many samples in few graphs, and finds those that fail alone."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from compile_suite.model import Evidence, Outcome, Result
from compile_suite.model.comparison import MOST_DIFFERENCES
from compile_suite.model.samples import Packed

Samples = tuple[Packed, ...]

_MOST_IN_A_GRAPH = 16
_HEAVY = 24  # operators in a sample, as in a transformer; so many of those would not meet one deadline
_MOST_ALIKE = 4  # samples that are shown to fail in one way
_MOST_TIMEOUTS = 2
_POSITION = re.compile(r"(?:out|args)\[(\d+)\]")


class Search:
    """Most of a compilation's cost is fixed, so samples share a graph. But that graph is not what a user would build.

    So a failure of a shared graph is only a lead. Where its differences lie in the values of certain samples, those are
    run again alone, and the rest have agreed. An error or a crash belongs to no sample, and the samples are halved.

    A backend that lacks an operator fails on every sample of it. Once a few have failed alone in one way, a further
    lead of that kind is not followed, and the cell says how many samples that leaves unchecked.
    """

    def __init__(self, result: Result, run: Callable[[Samples], Result]) -> None:
        self._result, self._run = result, run
        self._fallbacks: list[str] = []
        self._invalid: Result | None = None
        self._at_limit: Result | None = None  # a run that differs only by a known limit of torch
        self._ways: Counter[object] = Counter()

    def through(self, samples: Sequence[Packed], alone: bool) -> Result:
        for _, grouped in itertools.groupby(samples, key=lambda sample: sample.settings):
            alike = iter(listed := [*grouped])
            is_heavy = sum(len(it.operators) for it in listed) > _HEAVY * len(listed)
            size = 1 if alone else _MOST_IN_A_GRAPH // 4 if is_heavy else _MOST_IN_A_GRAPH
            while group := tuple(itertools.islice(alike, size)):
                self._check(group)
        return self._concluded()

    def _check(self, samples: Samples) -> None:
        if sum(it.outcome is Outcome.TIMEOUT for it in self._result.failures) >= _MOST_TIMEOUTS:
            self._result.samples_left += len(samples)
            return
        ran = self._run(samples)
        if ran.breaks and len(samples) > 1:  # one sample's graph break sends the others back to eager too
            for sample in samples:
                self._check((sample,))
        elif ran.outcome.agrees or ran.limits:
            self._count(samples, ran)
            self._at_limit = ran if ran.limits else self._at_limit
        elif len(samples) == 1:
            self._note_alone(samples[0], ran)
        else:
            before = self._findings()
            self._follow(samples, ran)
            if ran.outcome.fails and before == self._findings():
                self._note(f"no sample fails alone, but a graph that {len(samples)} of them share does: {ran.message}")

    def _findings(self) -> tuple[int, int, int]:
        return (len(self._result.failures), self._result.samples_left, len(self._result.unchecked))

    def _follow(self, samples: Samples, ran: Result) -> None:
        red = [(_POSITION.match(found.path), found) for found in ran.differences if found.red]
        if not red or not all(position for position, _ in red):
            if self._ways[_way(ran)] >= _MOST_ALIKE:
                self._result.samples_left += len(samples)
            else:
                self._check(samples[: len(samples) // 2])
                self._check(samples[len(samples) // 2 :])
            return
        leads = {int(position[1]): found for position, found in reversed(red) if position}
        for number, found in sorted(leads.items()):
            if self._ways[found.kind, found.where, ""] >= _MOST_ALIKE:
                self._result.samples_left += 1
            else:
                self._check((samples[number],))
        rest = tuple(sample for number, sample in enumerate(samples) if number not in leads)
        if rest and len(red) >= MOST_DIFFERENCES:  # there may have been more
            self._check(rest)
        elif rest:
            self._count(rest, replace(ran, differences=[], notes=[]))

    def _count(self, samples: Samples, ran: Result) -> None:
        result = self._result
        result.samples += len(samples)
        result.calls += ran.calls
        result.backwards += ran.backwards
        _gather(result, _with_operators(ran, samples))
        self._fallbacks += [ran.message] * (ran.outcome is Outcome.FALLBACK)
        result.excuses += [excuse for excuse in ran.excuses if excuse not in result.excuses]
        for note in ran.unchecked:
            self._note(note)

    def _note_alone(self, sample: Packed, ran: Result) -> None:
        if ran.outcome.fails:
            self._count((sample,), replace(ran, unchecked=[]))
            self._ways[_way(ran)] += 1
            named = replace(ran, sample_name=sample.name, message=f"{sample.name}: {ran.message}", observed=[])
            self._result.failures.append(_with_operators(named, (sample,)))
        elif ran.outcome is Outcome.SKIP or ran.uncheckable:
            self._note(f"not checked: {sample.name}, since {ran.message}")
        else:
            self._invalid = self._invalid or replace(ran, message=f"{sample.name}: {ran.message}")

    def _note(self, note: str) -> None:
        if note not in self._result.unchecked:
            self._result.leave_unchecked(note)

    def _concluded(self) -> Result:
        result = self._result
        if result.samples_left:
            self._note(
                f"not run alone: {result.samples_left} more of its samples, whose shared graph fails in a known way"
            )
        if shown := self._invalid or next(iter(result.failures), self._at_limit):
            result.failures = [] if self._invalid else result.failures  # no xfail may excuse a failure of the harness
            for name in ("outcome", "message", "signature", "call", "differences", "beneath", "traceback", "origin"):
                setattr(result, name, getattr(shown, name))
            result.notes[:0] = [note for note in shown.notes if note not in result.notes]
        elif not result.samples:
            result.outcome, result.message = Outcome.SKIP, "it has no sample that eager can run and repeat"
        elif self._fallbacks and (result.recompile_limit_hit or not result.graphs):
            result.outcome, result.message = Outcome.FALLBACK, self._fallbacks[0]
        return result


def _way(ran: Result) -> object:
    """A signature without its path, which moves with a sample's place in the graph."""
    signature = ran.signature
    return (signature.kind or signature.outcome, signature.where, signature.error_type) if signature else None


def _with_operators(ran: Result, samples: Samples) -> Result:
    """A backend that does without AOTAutograd gets Python calls. It is credited with what eager runs for those."""
    if ran.forward_ops or not (ran.graphs or ran.outcome.fails) or ran.escaped_ops:
        return ran
    return replace(ran, forward_ops=sorted({operator for sample in samples for operator in sample.operators}))


def _gather(total: Evidence, part: Evidence) -> None:
    for name in vars(Evidence()):
        had, more = getattr(total, name), getattr(part, name)
        if isinstance(had, list):
            both = had + [item for item in more if item not in had]
            setattr(total, name, sorted(both) if name.endswith("_ops") else both)
        else:
            setattr(total, name, had or more if isinstance(had, bool) else had + more)
