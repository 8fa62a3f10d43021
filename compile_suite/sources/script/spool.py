"""The folder through which a script's processes hand their calls to the command that checks them. No torch.

Files, and not a socket: any number of workers can write to it, the script gets no descriptor to inherit or close, and
what a process has written is still there when it dies.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from compile_suite.files.secrets import Secrets
from compile_suite.model import Evidence

_BATCH, _BATCH_BYTES, _BATCH_SECONDS = 8, 256 << 20, 2  # calls are handed over once they reach any of these
_PAUSE = 0.005  # seconds


@dataclass(eq=False)
class Record:
    """One call. Its folder also has a trace of what it reached before it ran, and one of what it did."""

    site: str  # the line that compiled its callable
    number: int  # among the calls of that site
    folder: Path
    process: int
    path: tuple[str, ...]
    variables: dict[str, str]  # that the script had set by then
    early_variables: tuple[tuple[str, str], ...]  # those of them that torch read when it was imported
    secrets: Secrets
    names_backend: bool
    has_threads: bool  # whether other threads were alive
    device: str = "cpu"
    modules: tuple[str, ...] = ()  # that the copies name
    copy: Any = None  # a ``Copy`` of standalone/script.py
    problem: str = ""  # or why there is none
    is_copied_late: bool = False  # after the call, since that initialised a lazy module
    size: int = 0  # of its arrays, in bytes
    has_ended: bool = False
    raised: bool = False  # it, or one of its backward passes
    sequence: tuple[int, ...] = ()  # the graphs that it ran
    evidence: Evidence = field(default_factory=Evidence)
    suppressed: str = ""  # the backend's error, where the script has told Dynamo to go on in eager
    draws_as_inductor: bool = False
    stand_in: str = ""  # why some of what it did cannot be held against eager, and it must be compiled again
    notes: list[str] = field(default_factory=list)

    @property
    def before(self) -> Path:
        return self.folder / "before"

    @property
    def shown(self) -> Path:
        return self.folder / "run"

    def save(self) -> None:
        (partial := self.folder / "partial").write_bytes(pickle.dumps(self))
        partial.replace(self.folder / "record")


class Spool:
    def __init__(self, folder: Path) -> None:
        self.folder, self.shelf = folder, folder / "shelf"
        self._calls, self._ready, self._counts = folder / "calls", folder / "ready", folder / "counts"
        self._said: set[tuple[str, ...]] = set()
        self._finished: list[Record] = []
        self._resumed = time.monotonic()

    def new_folder(self) -> Path:
        """Raises ``FileNotFoundError`` once no more calls are wanted."""
        is_full = len(self._finished) >= _BATCH or sum(it.size for it in self._finished) >= _BATCH_BYTES
        if is_full or time.monotonic() > self._resumed + _BATCH_SECONDS:
            self._hand_over()
        self._ready.stat()
        (folder := self._calls / f"{time.time_ns():020}-{os.getpid()}-{os.urandom(2).hex()}").mkdir()
        return folder

    def count(self, site: str) -> int:
        """The number of one more call. Appending is atomic, whichever process does it."""
        with open(self._counter(site), "ab", buffering=0) as counter:
            counter.write(b".")
            return counter.tell()

    def finish(self, record: Record) -> None:
        self._finished.append(record)

    def _hand_over(self) -> None:
        """The script waits for the checks. Beside another busy process, OpenMP made a training 20 times slower."""
        finished, self._finished = self._finished, []
        marks = sorted(self._ready / it.folder.name for it in finished if it.process == os.getpid())
        for mark in marks:
            mark.touch()
        while marks and marks[-1].exists():
            time.sleep(_PAUSE)
        self._resumed = time.monotonic()

    def say(self, *event: str) -> None:
        """A kind, and then a site and more, as ``events`` gives them back."""
        if event not in self._said:
            self._said.add(event)
            with contextlib.suppress(OSError), open(self.folder / "events", "a") as journal:
                print(json.dumps(event), file=journal)

    def open(self) -> None:
        for folder in (self._calls, self._ready, self._counts, self.shelf):
            folder.mkdir()
        (self.folder / "events").touch()

    def close(self) -> None:
        """The script goes on without being recorded."""
        self._ready.rename(self.folder / "closed")

    def next_ready(self) -> Record | None:
        if names := os.listdir(self._ready):
            return self._record(self._calls / min(names))
        time.sleep(_PAUSE)
        return None

    def under_way(self) -> list[Record]:
        """The calls that have not been taken, the earliest first."""
        folders = [folder for folder in sorted(self._calls.iterdir()) if not (folder / "taken").exists()]
        return [*filter(None, map(self._record, folders))]

    def take(self, record: Record) -> None:
        (record.folder / "taken").touch()
        (self._ready / record.folder.name).unlink(missing_ok=True)

    def discard(self, record: Record) -> None:
        names = os.listdir(record.folder)
        shutil.rmtree(record.folder, ignore_errors=True)
        for name in names:
            with contextlib.suppress(OSError):
                if (self.shelf / name).stat().st_nlink == 1:
                    (self.shelf / name).unlink()

    def seen(self, site: str) -> int:
        return self._counter(site).stat().st_size if self._counter(site).exists() else 0

    def calls(self) -> int:
        return sum(counter.stat().st_size for counter in self._counts.iterdir())

    def longest_call(self) -> float:
        """For how many seconds the oldest call that is still running has run."""
        with contextlib.suppress(OSError):
            running = [it.name for it in self._calls.iterdir() if not (it / "run.trace").exists()]
            return max(((time.time_ns() - int(name[:20])) / 1e9 for name in running), default=0)
        return 0

    def events(self, kind: str) -> list[tuple[str, ...]]:
        events = map(json.loads, (self.folder / "events").read_text().splitlines())
        return [*dict.fromkeys(tuple(rest) for first, *rest in events if first == kind)]

    def _counter(self, site: str) -> Path:
        return self._counts / quote(site, safe="")[-200:]

    def _record(self, folder: Path) -> Record | None:
        try:
            return pickle.loads((folder / "record").read_bytes())
        except FileNotFoundError:  # it was dropped, or never begun
            (self._ready / folder.name).unlink(missing_ok=True)
            return None
