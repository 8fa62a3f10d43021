"""Which shards a set of results files lacks.

A shard stands in only for its own mode, device type, torch release and deal. So neither the shard of another job nor
that of another selection hides a missing one, and a shard that happened to get no cell of a mode still counts.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compile_suite.files.results import Results, Shard
from compile_suite.model import Outcome, Result
from compile_suite.modes import mode_named

_MOST_SHARDS = 10_000


class _Job(NamedTuple):
    """What all the shards of one whole have in common."""

    shards: int
    column: str
    deal: str | None  # None where the file does not record it


def missing_shards(runs: Sequence[Results]) -> list[str]:
    present: dict[_Job, set[int]] = defaultdict(set)
    owed: dict[_Job, frozenset[_Job]] = {}  # each job that needs all its shards, with the others of its file
    anonymous: Counter[tuple[int, int]] = Counter()  # empty shards that do not say what they were asked to run
    for run in runs:
        if shard := run.shard:
            jobs = dict(_jobs(shard, run.cells))
            anonymous[shard.count, shard.index] += not jobs
            for job, needs_all in jobs.items():
                present[job].add(shard.index)
                if needs_all:
                    owed.setdefault(job, frozenset(jobs))
    missing: dict[tuple[int, int], list[_Job]] = defaultdict(list)
    for job in owed:
        alike = (other for other in present if other[:2] == job[:2] and (other == job or None in (other[2], job[2])))
        for index in {*range(1, min(job.shards, _MOST_SHARDS) + 1)}.difference(*map(present.__getitem__, alike)):
            missing[job.shards, index].append(job)
    gaps = []
    for (count, index), lacking in sorted(missing.items()):
        # An anonymous shard can be the missing one of a single run, and only of a run that is as silent.
        silent = {owed[job] for job in lacking if job.deal is None}
        excused = len(silent) <= anonymous[count, index]
        if columns := {_describe(job, index, present) for job in lacking if job.deal is not None or not excused}:
            gaps.append(f"shard {index}/{count} is missing for {', '.join(sorted(columns))}")
    return gaps


def _jobs(shard: Shard, cells: list[Result]) -> Iterator[tuple[_Job, bool]]:
    """Each job that the shard belongs to, and whether that job needs every shard."""
    if not shard.columns:
        for cell in cells:  # few scenarios opt in to a mode, so another shard may have no cell of it
            yield _Job(shard.count, _column(cell), None), not mode_named(cell.mode).opt_in
    for torch in {cell.torch for cell in cells} or {shard.torch}:
        for column in shard.columns:
            cell = Result(scenario="", mode=column.mode, device=column.device, torch=torch, outcome=Outcome.SKIP)
            yield _Job(shard.count, _column(cell), column.deal), bool(column.deal)


def _column(cell: Result) -> str:
    return f"{cell.column} on {cell.environment}"


def _describe(job: _Job, index: int, present: dict[_Job, set[int]]) -> str:
    other_deal = any(other[:2] == job[:2] and index in indexes for other, indexes in present.items())
    return job.column + (" (the one given divides other scenarios)" if other_deal else "")
