"""What changed in the cost of a cell that was timed twice. docs/reference/bench.md has the thresholds."""

from __future__ import annotations

from collections.abc import Iterator

from compile_suite.files.results import Provenance
from compile_suite.model.cost import Cost
from compile_suite.reporting.cost import duration, size, speedup

COSTS_MORE, COSTS_LESS, UNLIKE, AS_EAGER = "costs more", "costs less", "timings not compared", "changed as eager did"

_COMPILE_RATIO, _COMPILE_SECONDS = 1.5, 2.0  # a compile is timed only once
_MEMORY_RATIO, _MEMORY_BYTES = 1.1, 2**20
_WIDER = 1.5
_DRIFT = 1.25  # of a time from one run to the next


def other_machine(old: Provenance | None, new: Provenance | None) -> str:
    """Why no timing of the one run says anything about the other's, or an empty string."""
    if not (old and new):
        return "a run does not name its machine"
    was, now = (f"{it.system}, {it.processor}, {it.cores} cores" for it in (old, new))
    return f"another machine: {was} -> {now}" if was != now else ""


def cost_changes(old: Cost | None, new: Cost | None, machine: str) -> Iterator[tuple[str, str]]:
    """Each with its category."""
    if not (old and new):
        yield from [(UNLIKE, f"only {'OLD' if old else 'NEW'} was timed")] * bool(old or new)
        return
    if unlike := machine or _other_conditions(old, new):
        yield UNLIKE, unlike
        return
    for category, worse, better in ((COSTS_MORE, new, old), (COSTS_LESS, old, new)):
        if found := [text for holds, text in _comparisons(worse, better, old, new) if holds]:
            yield category, "; ".join(found)
    if new.speedup_low * _WIDER < old.speedup_low < new.speedup_high:
        yield UNLIKE, f"the new interval is too wide to tell: {speedup(old)} -> {speedup(new)}"
    slow, quick = (new, old) if new.seconds > old.seconds else (old, new)
    if _is_slower(slow, quick) or slow.seconds <= quick.seconds * _DRIFT:
        return
    times = f"a call: {duration(old.seconds)} -> {duration(new.seconds)}"
    eager = f"in eager: {duration(old.eager_seconds)} -> {duration(new.eager_seconds)}"
    yield AS_EAGER, f"{times}, {eager}; that is torch as a whole, or the machine"


def _other_conditions(old: Cost, new: Cost) -> str:
    was, now = vars(old.conditions), vars(new.conditions)
    changed = [f"{name}: {was[name]} -> {now[name]}" for name in was if was[name] != now[name]]
    if old.was_busy != new.was_busy and old.conditions.threads > 1:  # threads then wait for each other
        changed.append(f"only {'OLD' if old.was_busy else 'NEW'} ran on a busy machine")
    if old.conditions.grows and new.conditions.grows:
        changed.append("its state grows with each call, so its cost depends on how long it is timed")
    return "; ".join(changed)


def _is_slower(worse: Cost, better: Cost) -> bool:
    """The speed-up is free of the machine's mood. But it also falls when only eager has become faster."""
    return worse.speedup_high < better.speedup_low and worse.seconds > better.seconds


def _comparisons(worse: Cost, better: Cost, old: Cost, new: Cost) -> Iterator[tuple[bool, str]]:
    times = f"a call: {duration(old.seconds)} -> {duration(new.seconds)}"
    yield _is_slower(worse, better), f"speed-up: {speedup(old)} -> {speedup(new)}, {times}"
    mood = max(1, worse.eager_seconds / better.eager_seconds)
    for caches, field in (("cold", "compile_seconds"), ("warm", "warm_compile_seconds")):
        most = max(getattr(better, field) * _COMPILE_RATIO * mood, getattr(better, field) + _COMPILE_SECONDS)
        yield (
            getattr(worse, field) > most,
            f"compiling, {caches}: {getattr(old, field):.1f} s -> {getattr(new, field):.1f} s",
        )
    most = max(better.peak_bytes * _MEMORY_RATIO, better.peak_bytes + _MEMORY_BYTES)
    yield worse.peak_bytes > most, f"peak memory: {size(old.peak_bytes)} -> {size(new.peak_bytes)}"
