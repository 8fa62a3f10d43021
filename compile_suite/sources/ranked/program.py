"""A script on several ranks, as a program: it runs again, confined, as far as some of its events."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from compile_suite.execution.engine import Engine
from compile_suite.files.secrets import Secrets, known_secrets
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Outcome, Policy, Refusal, Result
from compile_suite.model.result import Sample
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.ranked.journal import Event, Journal
from compile_suite.sources.script.starting import own_arguments
from compile_suite.sources.source import Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver


@dataclass(frozen=True, kw_only=True)
class RankedOrigin(Origin):
    command: list[str]
    directory: str
    seed: int
    first: int  # the numbers of the events; none where the ranks' differ
    last: int


@dataclass(frozen=True, kw_only=True)
class ScriptOnRanks(Source[RankedOrigin]):
    name = "ranked script"
    policy = Policy.MUST_PASS
    origin_type = RankedOrigin
    joins_ranks = True

    confined: bool = True
    command: tuple[str, ...]  # the file, or -m and the module, and then its arguments
    directory: str = field(default_factory=os.getcwd)
    seed: int
    libraries: tuple[str, ...] = ()  # that it imports, which its runs can share
    follows: Journal | None = None  # if set, it is the twin
    events: tuple[tuple[Event, ...], ...] = ()  # otherwise those to make, for each rank
    draws_as_inductor: bool = False
    flags: tuple[str, ...] = ()  # for the rerun command
    results: Mapping[str, Result] = field(default_factory=dict, compare=False)  # by mode, where all calls were checked
    seen: int = 0

    def loading(self) -> Request[None]:
        return request(_load, self.libraries)

    def body(self, driver: Driver) -> None:
        from compile_suite.sources.ranked import twin

        if self.follows:
            twin.run_again(twin.Twin(self.follows), self.command, self.seed)
        else:
            twin.replay(driver, self.events, self.draws_as_inductor, self.command, self.seed)

    def secrets(self) -> Secrets:
        return known_secrets(own_arguments(self.command)[1:])

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        """Another mode or a variation gets only the events that were kept."""
        if not self.variation and mode.name in self.results:
            return self.results[mode.name]
        if not any(self.events):
            return engine.unrun(self.cell(mode, device), Outcome.INVALID, "no call of the script can be replayed")
        result = Source.check(replace(self, results={}), engine, mode, device)
        result.sample = Sample(seen=self.seen, checked=result.calls)
        return result

    def origin(self) -> RankedOrigin:
        windows = {(events[0].number, events[-1].number) if events else (0, 0) for events in self.events}
        first, last = windows.pop() if len(windows) == 1 else (0, 0)
        return RankedOrigin(
            private=True, command=[*self.command], directory=self.directory, seed=self.seed, first=first, last=last
        )

    def rerun(self, mode: Mode, device: str) -> list[str]:
        return ["compile-suite", "script", *(f"--{flag}" for flag in self.choosing(mode)), *self.flags, *self.command]

    @classmethod
    def shrink_command(cls, cell: Cell, results: str) -> str:
        return ""

    @classmethod
    def write_out(cls, origin: RankedOrigin, focus: Focus) -> Written:
        if not origin.first:
            raise Refusal("its ranks make different calls; use the rerun command")
        window = f"Window(driver, {origin.first}, {origin.last})"
        program = f"run_script({window}, {origin.command!r}, {origin.seed}, __file__.__eq__)"
        focused, run = replace(focus, has_own_backward=True).through_driver(program)
        notes = ["it runs your script, confined, and holds its arguments"]
        return Written(run=[f"os.chdir({origin.directory!r})", *run], definitions=[focused], notes=notes, confined=True)

    @classmethod
    def restored(cls, cell: Cell, origin: RankedOrigin) -> ScriptOnRanks:
        raise Refusal("a script on ranks is not taken apart; repro writes a script for it")


def _load(libraries: Sequence[str]) -> None:
    os.environ.setdefault("HF_HUB_OFFLINE", "1")  # or it tries for half a minute before it takes its cache
    for name in ("compile_suite.sources.ranked.twin", *libraries):
        with contextlib.suppress(Exception, SystemExit):  # the script says so, if it needs the module
            importlib.import_module(name)
