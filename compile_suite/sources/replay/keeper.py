"""Makes an outermost call for the test, and keeps a copy if it is among the best of its callable."""

from __future__ import annotations

import functools
import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from compile_suite.recording import trampoline
from compile_suite.recording.copying import Copying, Uncopyable, current_modes, mode_slots
from compile_suite.recording.fingerprint import Fingerprint, fingerprint_of
from compile_suite.sources.replay.calls import LOOP_LENGTH, Arc, Call, Reached, Recorded, Target
from compile_suite.sources.replay.lines import Lines
from compile_suite.sources.replay.package import Package
from compile_suite.sources.replay.series import Series
from compile_suite.sources.replay.switches import Switches

_UNREADABLE = "its arguments cannot be read"
_MOST_WAYS = 64  # that are remembered of one callable


class Keeper:
    """Only after a call is it known which lines it reached, and by then it may have changed its arguments.

    Copying every call beforehand would cost too much. So a call is copied before it runs if it is likely to win a
    place, or if its callable may change its arguments and the call is new or small. Any other is copied afterwards, if
    at all. So is a call that initialises a lazy module, which Dynamo would do from other random numbers.
    """

    def __init__(self, package: Package, recorded: Recorded, max_bytes: int) -> None:
        self.test = ""  # the running test; nothing is recorded outside one
        self.lines = Lines(package.owns, trampoline.GLOBAL)
        self.switches = Switches()
        self._recorded, self._max_bytes = recorded, max_bytes
        self._copying = Copying(package.is_importable)
        self._series: dict[str, Series] = defaultdict(Series)
        self._ways: dict[str, dict[frozenset[int], frozenset[Arc]]] = defaultdict(dict)  # by the options of a call
        self._writes: dict[str, bool] = {}  # whether a callable has been seen to change its arguments

    def begin(self, test: str) -> None:
        for name, series in self._series.items():
            for loop in series.loops():
                self._recorded.pool(name).offer_loop(loop)
        self._series.clear()
        self.test = test

    def call(
        self, name: str, target: Target, place: object, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]
    ) -> Any:
        __tracebackhide__ = True
        recorded, pool, series, modes = self._recorded, self._recorded.pool(name), self._series[name], current_modes()
        slots: dict[Any, Any] = {**dict(enumerate(args)), **kwargs, **mode_slots(modes), "<target>": target}
        before = fingerprint_of(slots)
        if torch.jit.is_tracing() or (before and before.traced):
            recorded.not_recorded["made under a tracer"] += 1
            return function(*args, **kwargs)
        call, followed = self._describe(name, target, before)
        copied = functools.cache(lambda: self._copied(call, function, args, kwargs, modes))
        is_early = is_spare = False
        if before and before.has_tensors and not before.lazy:
            if before.nbytes <= self._max_bytes // 4 and (before.is_small or not pool.has_better_loop(self.test)):
                series.extend_loop(place, call, before, copied)
            is_spare = pool.spares.wants(call) and (pool.caps.is_given or not before.has_identities)
            if (is_early := followed and self._may_be_wanted(name, call, before)) or is_spare:
                copied()
        arcs: set[Arc] = set()
        try:
            result = self.lines.follow(arcs, function, args, kwargs) if followed else function(*args, **kwargs)
        except BaseException:
            recorded.not_recorded["that raised in the test"] += 1
            series.forget(place)
            raise
        if before and not before.has_tensors and not _has_tensors(result):  # a factory shows only in its result
            recorded.without_tensors.add(name)
            recorded.not_recorded["with no tensor in the arguments or the result"] += 1
            return result
        pool.seen += 1
        is_factory = before and not before.has_tensors and not before.has_identities
        if (is_spare or (is_factory and pool.spares.wants(call))) and not copied().problem:
            pool.spares.offer(replace(copied(), reached=Reached(), is_spare=True))
        if followed:
            reached = call.reached._replace(lines=frozenset(arcs))
            if len(ways := self._ways[name]) < _MOST_WAYS:
                ways[reached.options] = reached.lines
            pool.note((followed_call := replace(call, reached=reached)).witness)
            if wanted := pool.wants(followed_call):
                pool.offer(replace(copied(), reached=reached))
            if before and (wanted or is_early) and not self._writes.get(name):
                self._writes[name] = not before.is_unchanged_in(fingerprint_of(slots))
        return result

    def _describe(self, name: str, target: Target, before: Fingerprint | None) -> tuple[Call, bool]:
        """The call without its lines and its copy, and whether to follow it."""
        series = self._series[name]
        if not before:
            followed = series.follows(b"", is_stateful=False)
            return Call(self.test, series.count, target, "cpu", problem=_UNREADABLE), followed
        digest, is_stateful = before.digest(), not before.is_small and self._writes.get(name, False)
        followed = series.follows(
            before.kinds_digest() + before.shapes_digest() if is_stateful else digest, is_stateful
        )
        reached = Reached(frozenset(), before.options(), before.numbers()) if followed else Reached()
        problem = self._too_large(before.nbytes)
        return Call(self.test, series.count, target, before.device, digest, reached, problem=problem), followed

    def _may_be_wanted(self, name: str, call: Call, before: Fingerprint) -> bool:
        """It is taken to go the way of the last call with its options."""
        lines = self._ways[name].get(call.reached.options)
        if self._writes.get(name, True) and (lines is None or (before.is_small and call.number <= LOOP_LENGTH)):
            return True
        return self._recorded.pool(name).wants(replace(call, reached=call.reached._replace(lines=lines or frozenset())))

    def _too_large(self, size: int) -> str:
        return f"its arguments exceed --compile-replay-bytes: {size} > {self._max_bytes}" * (size > self._max_bytes)

    def _copied(self, call: Call, function: Any, args: Any, kwargs: dict[str, Any], modes: Any) -> Call:
        if call.problem:
            return call
        buffer = io.BytesIO()
        try:
            self._copying.save((*_without_defaults(function, args, kwargs), modes, self.switches.changed()), buffer)
        except Uncopyable as error:
            return replace(call, problem=str(error))
        problem = self._too_large(buffer.getbuffer().nbytes)
        return replace(call, payload=b"" if problem else buffer.getvalue(), problem=problem)


def _has_tensors(result: Any) -> bool:
    found: Fingerprint | None = fingerprint_of({"": result})
    return bool(found and found.has_tensors)


def _without_defaults(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """A trampoline passes defaults on, and a copy of a sentinel would no longer be that sentinel."""
    code, defaults = function.__code__, function.__defaults__ or ()
    first = code.co_argcount - len(defaults)
    kwargs = {
        name: value for name, value in kwargs.items() if (function.__kwdefaults__ or {}).get(name, kwargs) is not value
    }
    if len(args) > code.co_argcount or code.co_posonlyargcount > first:
        return args, kwargs
    optional = zip(code.co_varnames[first:], args[first:], defaults, strict=False)
    return args[:first], {**{name: value for name, value, default in optional if value is not default}, **kwargs}
