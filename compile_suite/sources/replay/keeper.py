"""Makes an outermost call for the test, and keeps a copy if it is among the best of its callable."""

from __future__ import annotations

import functools
import io
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from compile_suite.sources.replay import trampoline
from compile_suite.sources.replay.calls import LOOP_LENGTH, Arc, Call, Reached, Recorded, Target
from compile_suite.sources.replay.copying import Copying, Uncopyable, current_modes, mode_slots
from compile_suite.sources.replay.fingerprint import Fingerprint, fingerprint_of
from compile_suite.sources.replay.lines import Lines
from compile_suite.sources.replay.package import Package
from compile_suite.sources.replay.series import Series
from compile_suite.sources.replay.switches import Switches

_UNREADABLE = "its arguments cannot be read"
_CHEAP_BYTES = 1 << 20


class Keeper:
    """Only after a call is it known which lines it reached, and by then it may have changed its arguments.

    Copying every call beforehand would cost too much. So a call is copied before it runs if its options already win it
    a place, or if its callable is not known to leave its arguments alone. Any other is copied afterwards, if at all.
    So is a call that initialises a lazy module: Dynamo does that while it traces, from other random numbers.
    """

    def __init__(self, package: Package, recorded: Recorded, max_bytes: int) -> None:
        self.test = ""  # the running test; nothing is recorded outside one
        self.lines = Lines(package.owns, trampoline.GLOBAL)
        self.switches = Switches()
        self._recorded, self._max_bytes = recorded, max_bytes
        self._copying = Copying(package.is_importable)
        self._series: dict[str, Series] = defaultdict(Series)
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
        digest = before.digest() if before else b""
        followed = series.follows(digest)
        call = Call(self.test, series.count, target, before.device if before else "cpu", digest)
        if before and followed:
            call = replace(call, reached=Reached(frozenset(), before.options(), before.numbers()))
        if problem := self._too_large(before.nbytes) if before else _UNREADABLE:
            call = replace(call, problem=problem)
        copied = functools.cache(lambda: self._copied(call, function, args, kwargs, modes))
        is_early = False
        if before and before.has_tensors and not before.lazy:
            if before.nbytes <= self._max_bytes // 4:
                series.extend_loop(place, call, before.values_digest, copied)
            cheap = series.count <= (LOOP_LENGTH if before.nbytes < _CHEAP_BYTES else 1)
            if is_early := followed and ((cheap and self._writes.get(name, True)) or pool.wants(call)):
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
        if followed:
            reached = call.reached._replace(lines=frozenset(arcs))
            pool.note((followed_call := replace(call, reached=reached)).witness)
            if wanted := pool.wants(followed_call):
                pool.offer(replace(copied(), reached=reached))
            if before and (wanted or is_early) and not self._writes.get(name):
                self._writes[name] = not before.is_unchanged_in(fingerprint_of(slots))
        return result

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
