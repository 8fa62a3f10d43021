"""Keeps a results file up to date while its cells finish."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from compile_suite.files.output import is_stream
from compile_suite.files.results import Results, check_results_output, read_with_private, write_results
from compile_suite.model import Refusal

_REST = 20  # times as long as a write took, so that a large file does not slow its run


class ResultsFile:
    """Making one refuses a path that cannot be used, and writes nothing."""

    def __init__(self, path: Path, inputs: Iterable[Path] = ()) -> None:
        check_results_output(path, inputs)
        self.path = path.absolute()
        self.private: Path | None = None  # the file beside it, if the last write needed one
        self._writing, self._free_at = threading.RLock(), 0.0
        self._waiting: Results | None = None
        self._replaced: Results | None = None
        with contextlib.suppress(Refusal):
            self._replaced = read_with_private(path) if path.is_file() and not is_stream(path) else None

    def update(self, results: Results) -> None:
        """At once, or as soon as the last write has had its rest. A stream gets only what ``save`` gives it."""
        if is_stream(self.path):
            return
        with self._writing:
            if (rest := self._free_at - time.monotonic()) <= 0:
                return self._write(results)
            if not self._waiting:
                timer = threading.Timer(rest, self._catch_up)
                timer.daemon = True
                timer.start()
            self._waiting = replace(results, cells=[*results.cells])

    def save(self, results: Results) -> None:
        """A typo must not cost an earlier run its cells. Nor may they pass for this run's, so they are incomplete."""
        never_began = not (results.cells or results.complete)
        self._write(replace(self._replaced, complete=False) if never_began and self._replaced else results)

    def _write(self, results: Results) -> None:
        with self._writing:
            started, self._waiting = time.monotonic(), None
            self.private = write_results(self.path, results)
            self._free_at = time.monotonic() + _REST * (time.monotonic() - started)

    def notices(self) -> list[str]:
        if not self.private:
            return []
        return [
            f"{os.path.relpath(self.private)} holds your program's own data, which repro and shrink need; "
            f"keep it beside {self.path.name}, and do not publish it"
        ]

    def _catch_up(self) -> None:
        with self._writing, contextlib.suppress(Refusal):  # the last write says so
            if self._waiting:
                self._write(self._waiting)
