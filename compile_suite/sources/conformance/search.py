"""Checks many samples in few graphs, and finds those that fail, alone or together."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from compile_suite.model import Evidence, Outcome, Result, delegation
from compile_suite.model.comparison import MOST_DIFFERENCES
from compile_suite.model.samples import Packed

Samples = tuple[Packed, ...]
Ways = set[tuple[str, str]]  # in which something fails: each a kind of difference or an outcome, and an error's class

_MOST_IN_A_GRAPH = 16
_HEAVY = 24  # operators in a sample, as in a transformer; so many of those would not meet one deadline
_MOST_TIMEOUTS = 2
_WITHOUT_A_TRACE = (Outcome.CRASH, Outcome.TIMEOUT)
_POSITION = re.compile(r"(?:out|args)\[(\d+)\]")


class Search:
    """Most of a compilation's cost is fixed, so samples share a graph. Whatever such a graph gets wrong is reported.

    Where its differences lie in the values of certain samples, those are run again alone, and the rest have agreed. An
    error or a crash belongs to no sample, and the samples are halved.

    A sample may be right alone and wrong in company: a backend may leave small graphs to eager, or fuse two operators
    wrongly. So each way in which the shared graph failed must be found again. If no sample shows it alone, the graph is
    cut down to the few samples that it needs.
    """

    def __init__(self, result: Result, run: Callable[[Samples, bool], Result]) -> None:
        """The second argument of ``run`` says whether to find the first failing layer."""
        self._result, self._run = result, run
        self._fallbacks: list[str] = []
        self._invalid: Result | None = None
        self._at_limit: Result | None = None  # a run that differs only by a known limit of torch

    def through(self, samples: Sequence[Packed], alone: bool) -> Result:
        # Which random numbers a sample gets would hang on how many the others draw, and that is not owed.
        apart = [it for it in samples if alone or it.draws]
        for group in (*_groups([it for it in samples if not (alone or it.draws)]), *((it,) for it in apart)):
            self._check(group)
        return self._concluded()

    def _check(self, samples: Samples) -> Ways:
        """Returns the ways of the failures that it has reported."""
        if self._is_out_of_time:
            self._result.samples_left += len(samples)
            return set()
        ran = self._run(samples, len(samples) == 1)
        if (ran.outcome.agrees or ran.limits) and not (ran.breaks and samples[1:]):
            self._count(samples, ran)
            self._at_limit = ran if ran.limits else self._at_limit
            return set()
        if len(samples) == 1:
            self._note_alone(samples[0], ran)
        elif not ran.breaks and (leads := _leads(ran)):
            self._follow(samples, ran, leads)
        else:  # one sample's graph break sends the others back to eager too
            half = len(samples) // 2
            parts = [(it,) for it in samples] if ran.breaks else [samples[:half], samples[half:]]
            found = {way for part in parts for way in self._check(part)}
            if missing := _ways(ran) - found:
                self._note_together(samples, ran, missing)
            return found | missing
        return _ways(ran)

    @property
    def _is_out_of_time(self) -> bool:
        return sum(it.outcome is Outcome.TIMEOUT for it in self._result.failures) >= _MOST_TIMEOUTS

    def _follow(self, samples: Samples, ran: Result, leads: list[int]) -> None:
        for lead in leads:
            if missing := _ways(ran, lead) - self._check((samples[lead],)):
                self._note_together(samples, ran, missing, lead)
        rest = tuple(sample for number, sample in enumerate(samples) if number not in leads)
        if rest and len(ran.differences) >= MOST_DIFFERENCES:  # there may have been more
            self._check(rest)
        elif rest:
            self._count(rest, replace(ran, differences=[], notes=[]))

    def _note_together(self, samples: Samples, ran: Result, ways: Ways, lead: int | None = None) -> None:
        """With ``lead``, that sample is the wrong one, and the others are only its company."""
        named = None if lead is None else samples[lead]

        def fails(group: Samples, result: Result | None = None) -> bool:
            return ways <= _ways(result or self._run(group, False), group.index(named) if named else None)

        if ran.outcome is not Outcome.TIMEOUT and not self._is_out_of_time:  # each try would cost a whole deadline
            # One companion is most often enough. With the wrong sample first, its difference is the graph's first too.
            pair = (named, samples[lead == 0]) if named else samples[:2]
            few = pair if fails(pair) else _fewest(samples, fails, named)
            if fails(few, again := self._run(few, True)):
                samples, ran = few, again
        if named:
            ran = _only_of(ran, samples.index(named))
        named = named or samples[min(_leads(ran), default=0)]
        others = [it.name for it in samples if it is not named]
        beside = ", ".join(others[:3]) + f" and {len(others) - 3} more" * (len(others) > 3)
        self._report(named, replace(ran, message=f"{ran.message} (only in one graph with {beside})"), samples)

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
            self._report(sample, ran, (sample,))
        elif ran.outcome is Outcome.SKIP or ran.uncheckable:
            self._note(f"not checked: {sample.name}, since {ran.message}")
        else:
            self._invalid = self._invalid or replace(ran, message=f"{sample.name}: {ran.message}")

    def _report(self, sample: Packed, ran: Result, graph: Samples) -> None:
        named = replace(ran, sample_name=sample.name, message=f"{sample.name}: {ran.message}", observed=[])
        self._result.failures.append(_with_operators(named, graph))

    def _note(self, note: str) -> None:
        if note not in self._result.unchecked:
            self._result.leave_unchecked(note)

    def _concluded(self) -> Result:
        result = self._result
        if result.samples_left:
            self._note(f"not run: {result.samples_left} more of its samples, since {_MOST_TIMEOUTS} have timed out")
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


def _groups(samples: Sequence[Packed]) -> Iterator[Samples]:
    """None is left over alone, since a backend may well hand back a graph of one operator."""
    for _, grouped in itertools.groupby(samples, key=lambda sample: sample.settings):
        alike = (*grouped,)
        is_heavy = sum(len(it.operators) for it in alike) > _HEAVY * len(alike)
        starts = [*range(0, max(1, len(alike) - 1), _MOST_IN_A_GRAPH // 4 if is_heavy else _MOST_IN_A_GRAPH)]
        yield from (alike[start:end] for start, end in itertools.pairwise([*starts, len(alike)]))


def _fewest(samples: Samples, fails: Callable[[Samples], bool], kept: Packed | None) -> Samples:
    """Ever shorter stretches are left out, while the rest still fails."""
    size = len(samples) // 2
    while size:
        start = 0
        while start < len(samples):
            rest = tuple(it for number, it in enumerate(samples) if it is kept or not start <= number < start + size)
            samples, start = (rest, start) if 1 < len(rest) < len(samples) and fails(rest) else (samples, start + size)
        size //= 2
    return samples


def _position(path: str) -> int | None:
    return int(found[1]) if (found := _POSITION.match(path)) else None


def _leads(ran: Result) -> list[int]:
    """The samples of a shared graph that its differences lie in, if each lies in one."""
    positions = {_position(found.path) for found in ran.differences if found.red}
    return [] if None in positions else sorted(it for it in positions if it is not None)


def _ways(ran: Result, position: int | None = None) -> Ways:
    """Without paths, which move with a sample's place in the graph. With ``position``, only those of that sample."""
    if ran.outcome in _WITHOUT_A_TRACE:
        return {(str(ran.outcome), "")}
    red = [it for it in ran.differences if it.red and not it.limit and position in (None, _position(it.path))]
    return {(str(it.kind), it.error_type) for it in red}


def _only_of(ran: Result, position: int) -> Result:
    """Its company may be wrong too, which is a failure of its own."""
    own = [found for found in ran.differences if _position(found.path) == position]
    first = next(found for found in own if found.red)
    return replace(ran, differences=own, outcome=first.kind.outcome, message=str(first), signature=first.signature)


def _with_operators(ran: Result, samples: Samples) -> Result:
    """A backend that does without AOTAutograd gets the samples' Python calls, and never their backward."""
    ran = replace(ran)
    if not (ran.forward_ops or ran.escaped_ops) and (ran.reached_backend or ran.outcome in _WITHOUT_A_TRACE):
        ran.forward_ops = sorted({operator for sample in samples for operator in sample.operators})
    # Where views and copies are all that there was to do, they are no mere conversions.
    to_do = {*ran.forward_ops} - {*ran.decomposed_ops}
    if not delegation.computing(to_do) and (left := delegation.among(ran.passed_through, to_do)):
        delegation.note_delegation(ran, delegation.EAGER, left)
    return ran


def _gather(total: Evidence, part: Evidence) -> None:
    for name in vars(Evidence()):
        had, more = getattr(total, name), getattr(part, name)
        if isinstance(had, list):
            both = had + [item for item in more if item not in had]
            setattr(total, name, sorted(both) if name.endswith("_ops") else both)
        else:
            setattr(total, name, had or more if isinstance(had, bool) else had + more)
