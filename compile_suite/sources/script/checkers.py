"""The processes that check a script's calls, which all its sites share. No torch."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Protocol

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner, StandingRunner
from compile_suite.model import Mode, Result
from compile_suite.modes import EAGER


class Progress(Protocol):
    def say(self, text: str) -> None: ...

    def following(self, subject: str) -> contextlib.AbstractContextManager[None]: ...


class Checkers:
    """Nothing is started before the first call."""

    def __init__(self, launcher: Launcher, timeout: float, on_red: Callable[[Result], object], progress: Progress):
        self.launcher, self.timeout, self.on_red, self.progress = launcher, timeout, on_red, progress
        self._standing: dict[Mode, StandingRunner] = {}
        self._warm: set[Mode] = set()

    @functools.cached_property
    def engine(self) -> Engine:
        return Engine(self._runner, self.timeout)

    def standing(self, mode: Mode) -> StandingRunner:
        if mode not in self._standing:
            self._standing[mode] = StandingRunner(self._runner)
        return self._standing[mode]

    def warm_up(self, mode: Mode) -> None:
        """Before the engine's runs compile. A sound script needs none that do, and so starts sooner."""
        if mode not in self._warm:
            self.launcher.prepare([("cpu", mode)])
            self.engine.close()
            self.engine = Engine(ForkingRunner(self.launcher), self.timeout)
            self._warm.update(mode.layers)

    def close_standing(self) -> None:
        for runner in self._standing.values():
            runner.close()

    @functools.cached_property
    def _runner(self) -> ForkingRunner:
        if not self.launcher.torch_version:
            self.launcher.prepare([("cpu", EAGER)])
        return ForkingRunner(self.launcher)
