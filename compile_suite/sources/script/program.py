"""The recorded calls of one site of a script, as a program."""

from __future__ import annotations

import base64
import contextlib
import importlib
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from compile_suite.execution.engine import Engine
from compile_suite.files.places import user_paths
from compile_suite.files.secrets import Secrets, is_secret, known_secrets
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Outcome, Policy, Refusal, Result
from compile_suite.model.result import Sample
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.importing import restoring
from compile_suite.sources.script.manifest import KeptCall
from compile_suite.sources.source import CARRIES_DATA, Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver

_MOST_STORED = 32 << 20  # bytes of copies that are stored for a failing cell


@dataclass(frozen=True, kw_only=True)
class ScriptOrigin(Origin):
    path: list[str]
    numbers: list[int]
    calls: list[str]  # their copies, in base 64; none if they are too large
    modules: list[str] = field(default_factory=list)  # that the copies name
    variables: list[dict[str, str]] = field(default_factory=list)  # for each call; older copies hold them themselves
    command: list[str] = field(default_factory=list)

    @property
    def each_environment(self) -> list[dict[str, str]]:
        return self.variables or [{}] * len(self.numbers)


@dataclass(frozen=True, kw_only=True)
class ScriptCalls(Source[ScriptOrigin]):
    name = "script"
    policy = Policy.MUST_PASS
    origin_type = ScriptOrigin
    has_extras = True

    confined: bool = True
    command: tuple[str, ...]  # the file and its arguments
    path: tuple[str, ...]
    modules: tuple[str, ...]
    calls: tuple[KeptCall, ...]
    seen: int
    unchecked: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()  # for the rerun command

    def loading(self) -> Request[None]:
        return request(_load, self.path, self.modules, self.command)

    def body(self, driver: Driver) -> None:
        from compile_suite.standalone.script import replay_script

        replay_script(driver, self._copies(), restoring)

    def _copies(self) -> list[tuple[int, bytes | str, dict[str, str]]]:
        return [(call.number, call.file, call.variables) for call in self.calls if call.file]

    def secrets(self) -> Secrets:
        return known_secrets(self.command[1:])

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        """With no baseline to record a gap in, a call that could not be copied is red."""
        result, copied = super().check(engine, mode, device), sum(bool(call.file) for call in self.calls)
        result.sample = Sample(seen=self.seen, checked=copied)
        result.leave_unchecked(*self.unchecked)
        if (lost := next((call for call in self.calls if call.problem), None)) and not result.outcome.fails:
            result = replace(result, outcome=Outcome.INVALID, message=f"call {lost.number}: {lost.problem}")
            result.uncheckable = True
        return result

    def origin(self) -> ScriptOrigin:
        calls = [call for call in self.calls if call.file]
        stored = calls if sum(os.path.getsize(call.file) for call in calls) <= _MOST_STORED else []
        copies = [base64.b64encode(Path(call.file).read_bytes()).decode() for call in stored]
        return ScriptOrigin(
            private=True,
            path=user_paths([*self.path]),
            numbers=[call.number for call in calls],
            calls=copies,
            modules=[*self.modules],
            variables=[call.variables for call in calls],
            command=[*self.command],
        )

    def rerun(self, mode: Mode, device: str) -> list[str]:
        return ["compile-suite", "script", *(f"--{flag}" for flag in self.choosing(mode)), *self.flags, *self.command]

    @classmethod
    def write_out(cls, origin: ScriptOrigin, focus: Focus) -> Written:
        _require_calls(origin)
        each = origin.each_environment
        withheld = {name: value for variables in each for name, value in variables.items() if is_secret(name, value)}
        plain = [{name: value for name, value in variables.items() if name not in withheld} for variables in each]
        calls = f"CALLS = [*zip({origin.numbers!r}, map(base64.b64decode, {origin.calls!r}), {plain!r})]"
        focused, run = focus.through_driver("replay_script(driver, CALLS)")
        to_set = [f"before you run it, set these variables, which your program set: {', '.join(withheld)}"]
        notes = [CARRIES_DATA, *to_set * bool(withheld)]
        return Written(
            run=run, definitions=[calls, focused], path=origin.path, notes=notes, confined=True, variables=withheld
        )

    @classmethod
    def restored(cls, cell: Cell, origin: ScriptOrigin) -> ScriptCalls:
        _require_calls(origin)
        return _Stored(
            scenario=cell.scenario,
            family=cell.family,
            command=tuple(origin.command or [cell.family]),
            path=(*origin.path, *sys.path),
            modules=tuple(origin.modules),
            calls=(),
            seen=len(origin.calls),
            stored=origin,
        )


@dataclass(frozen=True, kw_only=True)
class _Stored(ScriptCalls):
    """From the private part of a results file, which holds the copies itself."""

    stored: ScriptOrigin

    def _copies(self) -> list[tuple[int, bytes | str, dict[str, str]]]:
        stored = self.stored
        return [*zip(stored.numbers, map(base64.b64decode, stored.calls), stored.each_environment, strict=True)]

    def origin(self) -> ScriptOrigin:
        return self.stored


def _require_calls(origin: ScriptOrigin) -> None:
    if not origin.calls:
        raise Refusal(f"its calls take more than {_MOST_STORED >> 20} MiB, so they were not stored")


def _load(path: tuple[str, ...], modules: tuple[str, ...], command: tuple[str, ...]) -> None:
    sys.path[:], sys.argv[:] = path, command
    for module in modules:
        with contextlib.suppress(Exception, SystemExit):  # restoring a call says so, if it needs the module
            importlib.import_module(module)
