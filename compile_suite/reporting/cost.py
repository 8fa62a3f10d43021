"""The figures of ``bench``, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compile_suite.model import Result
from compile_suite.model.cost import SLOWER, Cost, Profile
from compile_suite.reporting.text import plural

_WIDE = 1.25  # the ratio of the ends of an interval
_TIME_UNITS = ((1e-3, 1e6, "us"), (1.0, 1e3, "ms"))
_SIZE_UNITS = ((1e6, 1e-3, "kB"), (1e9, 1e-6, "MB"))


def number(value: float) -> str:
    """Three digits, and no exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else f"{value:.5f}"


def duration(seconds: float) -> str:
    return next((f"{number(seconds * by)} {unit}" for end, by, unit in _TIME_UNITS if seconds < end), None) or (
        f"{number(seconds)} s"
    )


def size(count: int) -> str:
    return next((f"{number(count * by)} {unit}" for end, by, unit in _SIZE_UNITS if count < end), None) or (
        f"{number(count / 1e9)} GB"
    )


def speedup(cost: Cost) -> str:
    return f"{number(cost.speedup)} ({number(cost.speedup_low)} to {number(cost.speedup_high)})"


def figures(cost: Cost) -> dict[str, str]:
    calls, conditions = cost.break_even_calls, cost.conditions
    even = f"{calls:,} calls, {cost.calls_to_earn(cost.warm_compile_seconds) or 0:,} if warm" if calls else ""
    passes = "forward and backward" if conditions.backward else "no backward added"
    return {
        "speed": cost.speed,
        "speed-up": speedup(cost),
        "a call": f"{duration(cost.seconds)}, eager {duration(cost.eager_seconds)}",
        "compiling": f"{cost.compile_seconds:.1f} s cold, {cost.warm_compile_seconds:.1f} s warm",
        "break-even": even or ("never" if cost.speed == SLOWER else cost.speed),
        "peak memory": f"{size(cost.peak_bytes)}, eager {size(cost.eager_peak_bytes)}",
        "timed": f"{passes}, {conditions.accelerator or plural(conditions.threads, 'thread')}",
    }


def cost_table(results: Sequence[Result]) -> list[list[str]]:
    """A header, and a row for each cell that was timed."""
    timed = [(it, figures(it.cost)) for it in results if it.cost]
    rows = [[it.scenario, it.environment, it.column, *found.values()] for it, found in timed]
    return [["target", "environment", "mode", *timed[0][1]], *rows] if timed else []


def side_by_side(results: Sequence[Result]) -> list[list[str]]:
    """For the cells of one target: a column for each."""
    return [[*row] for row in zip(*(row[2:] for row in cost_table(results)), strict=True)]


def doubts(cost: Cost) -> Iterator[str]:
    if cost.conditions.grows:
        yield "the program holds more after each call, so the figures are those of a state that has grown meanwhile"
    if cost.was_busy:
        yield f"its threads waited for a core {cost.waited:.0%} of the time, so the figures are those of a busy machine"
    elif cost.speedup_high / cost.speedup_low > _WIDE:
        yield "the interval is wide, since some calls stall, or the times vary from one process to the next"


def where_time_goes(profile: Profile) -> Iterator[str]:
    python = max(0, 1 - profile.graphs - profile.outside - profile.guards)
    parts = {"in graphs": profile.graphs, "in operators outside them": profile.outside, "in guards": profile.guards}
    yield ", ".join(f"{share:.0%} {where}" for where, share in (parts | {"in Python": python}).items())
    for kernel in profile.kernels:
        yield f"{kernel.share:4.0%} {kernel.name}" + ", outside any graph" * (not kernel.in_graph)
        yield from (f"       {line.file}:{line.number}: {line.text}" for line in kernel.lines)
