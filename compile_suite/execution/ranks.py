"""A run on several ranks, in the client: one request for each, and what a hang or a death looks like. No torch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from compile_suite.devices.machine import HOST_GIB, memory_limit_gib, usable_cores
from compile_suite.execution.effects import JOURNAL
from compile_suite.execution.pool import as_they_come
from compile_suite.isolation.messages import Reply
from compile_suite.isolation.patience import Abandoned, check_patience, until
from compile_suite.isolation.process import Died, Lost, TimedOut, read_output
from compile_suite.model.rank import Rank, Status, named

DEADLOCK_SECONDS = 10


def on_each(ranks: Sequence[Rank], ask: Callable[[Rank], Reply]) -> list[Reply]:
    """Side by side. The first rank that is lost ends the others, and its ``Lost`` is raised."""
    replies: dict[int, Reply] = {}
    deadlock = Deadlock(ranks)

    def work(_: object, rank: Rank) -> Iterator[tuple[Rank, Reply | Lost]]:
        try:
            yield rank, ask(rank)
        except Lost as lost:
            yield rank, lost

    try:
        with until(deadlock.holds), contextlib.closing(as_they_come(ranks, object, work, len(ranks))) as answers:
            for rank, reply in answers:
                if isinstance(reply, Lost):
                    raise _named(reply, rank, ranks)
                replies[rank.number] = reply
                (rank.folder / f"ended{rank.number}").touch()  # so that none waits for one that left early
    except Abandoned:
        if not deadlock.description:
            raise
        raise TimedOut(f"the ranks hang: {deadlock.description}") from None
    return [replies[rank.number] for rank in ranks]


@contextlib.contextmanager
def room_for(count: int) -> Iterator[None]:
    """Pytest starts a worker for each core. So its workers take turns, as far as their ranks would not all fit."""
    turns = max(1, min(usable_cores(), int(memory_limit_gib() // HOST_GIB)) // count)
    folder = Path(tempfile.gettempdir())
    session = os.environ.get("PYTEST_XDIST_TESTRUNUID", "") * (count > 1)
    for turn in itertools.cycle(range(turns) if session else ()):
        with contextlib.suppress(Timeout):
            held = FileLock(folder / f"compile-suite-ranks-{os.getuid()}-{session}-{turn}.lock").acquire(timeout=0.05)
            break
        check_patience()
    with held if session else contextlib.nullcontext():
        yield


class Deadlock:
    """No rank works, some wait in a collective, and the others have ended."""

    def __init__(self, ranks: Sequence[Rank]) -> None:
        self.description, self._ranks, self._next_look = "", ranks, 0.0

    def holds(self) -> bool:
        if not self.description and time.monotonic() > self._next_look:
            self._next_look = time.monotonic() + 1
            live = [it for it in map(status_of, self._ranks) if not it.has_ended]
            if live and all(it.collective and it.idle_seconds > DEADLOCK_SECONDS for it in live):
                self.description = whereabouts(self._ranks)
        return bool(self.description)


def _named(lost: Lost, rank: Rank, ranks: Sequence[Rank]) -> Lost:
    place = status_of(rank).place
    if isinstance(lost, TimedOut):
        words = f"{lost}: {whereabouts(ranks)}"
    else:
        words = f"on rank {rank.number}, {lost}" + f" (last seen at {place})" * bool(place and isinstance(lost, Died))
    return type(lost)(words, lost.stack, lost.signal, lost.status)


def status_of(rank: Rank) -> Status:
    try:
        return Status(**json.loads(rank.status_file.read_text()))
    except FileNotFoundError:
        return Status()


def whereabouts(ranks: Sequence[Rank]) -> str:
    def words(status: Status) -> str:
        doing = f"waiting in {status.collective}" if status.collective else "in no collective"
        return "at the end" if status.has_ended else doing + f", at {status.place}" * bool(status.place)

    return "; ".join(f"{who} {'are' if who[4] == 's' else 'is'} {what}" for what, who in _grouped(ranks, words).items())


def unlike_graphs(ranks: Sequence[Rank]) -> list[str]:
    """A note, if the ranks have not all compiled the same."""
    graphs = [status_of(rank).graphs for rank in ranks]
    common = functools.reduce(set.intersection, map(set, graphs))

    def words(status: Status) -> str:
        own = [it for it in status.graphs if it not in common]
        return f"{len(status.graphs)} in all" + f", with one from {''.join(own[:1])}" * bool(own)

    if all(sorted(it) == sorted(graphs[0]) for it in graphs):
        return []
    each = "; ".join(f"{who}: {what}" for what, who in _grouped(ranks, words).items())
    return [f"the ranks compile different graphs, and one that compiles keeps the others waiting ({each})"]


def _grouped(ranks: Sequence[Rank], words: Callable[[Status], str]) -> dict[str, str]:
    numbers = defaultdict(list)
    for rank in ranks:
        numbers[words(status_of(rank))].append(rank.number)
    return {what: named(who) for what, who in numbers.items()}


def gather_output(ranks: Sequence[Rank], stem: Path) -> None:
    """Into the files that a run of one process has."""
    outputs = ((rank.number, read_output(rank.stem_like(stem))) for rank in ranks)
    lines = (f"[rank {number}] {line}\n" for number, output in outputs for line in output.splitlines())
    with contextlib.suppress(OSError):
        stem.with_suffix(".log").write_text("".join(lines), "utf-8")
        stem.with_suffix(JOURNAL).write_text("".join(read_output(it.stem_like(stem), JOURNAL) for it in ranks), "utf-8")
