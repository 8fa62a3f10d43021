"""The recorded calls of one site of a script, as a program."""

from __future__ import annotations

import base64
import contextlib
import functools
import importlib
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from compile_suite.caches.store import cache_dir
from compile_suite.execution.engine import Engine
from compile_suite.execution.startup import Variables
from compile_suite.files.places import user_paths
from compile_suite.files.secrets import Secrets, is_secret, known_secrets
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Outcome, Policy, Refusal, Result
from compile_suite.model.result import Sample
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.importing import restoring
from compile_suite.sources.script.spool import Record
from compile_suite.sources.script.starting import own_arguments
from compile_suite.sources.source import CARRIES_DATA, Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver
    from compile_suite.standalone.script import ScriptReplayer

_MOST_STORED = 32 << 20  # bytes of copies that are stored for a failing cell


@dataclass(frozen=True, kw_only=True)
class ScriptOrigin(Origin):
    path: list[str]
    numbers: list[int]
    calls: list[str]  # their copies, in base 64; none if they are too large
    modules: list[str] = field(default_factory=list)  # that the copies name
    variables: list[dict[str, str]] = field(default_factory=list)  # for each call; older copies hold them themselves
    command: list[str] = field(default_factory=list)
    early_variables: dict[str, str] = field(default_factory=dict)  # that it set before it imported torch
    has_own_backward: bool = False  # older copies hold none, and get the harness's

    @property
    def each_environment(self) -> list[dict[str, str]]:
        return self.variables or [{}] * len(self.numbers)


@dataclass(frozen=True, kw_only=True)
class ScriptCalls(Source[ScriptOrigin]):
    name = "script"
    policy = Policy.MUST_PASS
    origin_type = ScriptOrigin

    confined: bool = True
    command: tuple[str, ...]  # the file, or -m and the module, and then its arguments
    path: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    first_variables: tuple[tuple[str, str], ...] = ()  # that the script had set by its first call
    calls: tuple[Record, ...] = ()
    draws_as_inductor: bool = False
    saves_draws: bool = False
    only_restores: bool = False
    flags: tuple[str, ...] = ()  # for the rerun command
    results: Mapping[str, Result] = field(default_factory=dict, compare=False)  # by mode, where all calls were checked
    seen: int = 0

    def at(self, site: str) -> ScriptCalls:
        return replace(self, scenario=site.replace("[", "("))  # a bracket would begin a variant

    def of(self, calls: Sequence[Record]) -> ScriptCalls:
        return replace(self, calls=tuple(calls))

    def loading(self) -> Request[None]:
        return request(_load, self.path, self.modules, self.command, self.first_variables)

    def body(self, driver: Driver) -> None:
        sys.path += [entry for call in self.calls[-1:] for entry in call.path if entry not in sys.path]
        with self._drawing(driver.device.type) if self.draws_as_inductor else contextlib.nullcontext():
            for call in self._copies():
                _replayer().make(driver, *call, calls=not self.only_restores)

    def _drawing(self, device: str) -> contextlib.AbstractContextManager[None]:
        from compile_suite.inductor.draws import drawing_as_inductor

        return drawing_as_inductor(cache_dir(), device, self.calls[0].folder / "draws.pt", self.saves_draws)

    def _copies(self) -> list[tuple[int, Any, dict[str, str]]]:
        return [(call.number, call.copy, call.variables) for call in self.calls]

    def secrets(self) -> Secrets:
        return known_secrets(own_arguments(self.command)[1:])

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        """A variation, or a mode that owes less than eager, gets only the calls that were kept."""
        if not self.variation and mode.name in self.results:
            return self.results[mode.name]
        if not self.calls:
            return engine.unrun(self.cell(mode, device), Outcome.INVALID, "no call of the script can be replayed")
        result = Source.check(replace(self, results={}), engine, mode, device)
        result.sample = Sample(seen=self.seen, checked=len(self.calls))
        return result

    def origin(self) -> ScriptOrigin:
        size = sum(size for call in self.calls for *_, size in call.copy[2].values())
        stored = self.calls if size <= _MOST_STORED else ()
        return ScriptOrigin(
            private=True,
            path=user_paths([*dict.fromkeys(entry for call in self.calls for entry in call.path)]),
            numbers=[call.number for call in self.calls],
            calls=[base64.b64encode(_whole(call.copy)).decode() for call in stored],
            modules=[*self.modules],
            variables=[call.variables for call in self.calls],
            early_variables=dict(self.early_variables),
            command=[*self.command],
            has_own_backward=True,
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
        early = {name: value for name, value in origin.early_variables.items() if name not in withheld}
        focused, run = replace(focus, has_own_backward=origin.has_own_backward).through_driver(
            "replay_script(driver, CALLS)"
        )
        to_set = [f"before you run it, set these variables, which your program set: {', '.join(withheld)}"]
        notes = [CARRIES_DATA, *to_set * bool(withheld)]
        return Written(
            run=run,
            definitions=[calls, focused],
            path=origin.path,
            notes=notes,
            confined=True,
            variables=withheld,
            early_variables=early,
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
            first_variables=(*origin.each_environment[0].items(),),
            early_variables=(*origin.early_variables.items(),),
            stored=origin,
        )


@dataclass(frozen=True, kw_only=True)
class _Stored(ScriptCalls):
    """From the private part of a results file, which holds the copies itself."""

    has_extras = True  # an older copy gets a backward of the harness's

    stored: ScriptOrigin

    def _copies(self) -> list[tuple[int, Any, dict[str, str]]]:
        stored = self.stored
        return [*zip(stored.numbers, map(base64.b64decode, stored.calls), stored.each_environment, strict=True)]

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        return Source.check(self, engine, mode, device)

    def origin(self) -> ScriptOrigin:
        return self.stored


def _require_calls(origin: ScriptOrigin) -> None:
    if not origin.calls:
        raise Refusal(f"its calls take more than {_MOST_STORED >> 20} MiB, so they were not stored")


def _whole(copy: Any) -> bytes:
    """With its arrays in it, in place of their places in files."""
    call, passes, places = copy
    arrays = {}
    for digest, (file, offset, size) in places.items():
        with open(file, "rb") as stream:
            stream.seek(offset)
            arrays[digest] = stream.read(size)
    return pickle.dumps((call, passes, arrays))


def _load(path: Sequence[str], modules: Sequence[str], command: Sequence[str], variables: Variables) -> None:
    sys.path[:], sys.argv[:] = path, own_arguments(command)
    os.environ.update(variables)
    for module in filter(lambda name: not name.endswith("main__"), modules):
        with contextlib.suppress(Exception, SystemExit):  # restoring a call says so, if it needs the module
            importlib.import_module(module)


@functools.cache
def _replayer() -> ScriptReplayer:
    """One for the process, which may go on to the script's next call."""
    from compile_suite.standalone.script import ScriptReplayer

    return ScriptReplayer(restoring)
