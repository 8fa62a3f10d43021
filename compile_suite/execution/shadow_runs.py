"""A row of float64 runs, which keep only the arrays that they are to judge. No torch."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from compile_suite.execution.jobs import Recording
from compile_suite.model import Place
from compile_suite.model.keeping import Keeping

Maker = Callable[[int, Keeping, int | None], tuple[Path, Recording]]  # from its number, what to keep, and its depth


class ShadowRuns:
    def __init__(self, make: Maker) -> None:
        self._make = make
        self._stems: list[Path] = []
        self._places: frozenset[Place] = frozenset()
        self._depth: int | None = None
        self._are_whole = True

    def first(self, count: int, places: Iterable[Place], depth: int | None, spare: int = 0) -> list[Path]:
        """Those that were made for an earlier question are used again, if they have these places."""
        places = frozenset(places)
        is_deep_enough = not self._depth or bool(depth and depth <= self._depth)
        if not (self._stems and is_deep_enough and (self._are_whole or places <= self._places)):
            self.discard()
            self._depth = depth
        self._places |= places
        while len(self._stems) < count:
            stem, recording = self._make(len(self._stems), Keeping(self._places, spare), self._depth)
            self._stems.append(stem)
            self._are_whole &= recording.is_whole
        return self._stems[:count]

    def discard(self) -> None:
        self._places, self._are_whole = frozenset(), True
        while self._stems:
            shutil.rmtree(self._stems.pop().parent, ignore_errors=True)
