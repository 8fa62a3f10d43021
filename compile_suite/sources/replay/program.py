"""The recorded calls of one callable, as a program."""

from __future__ import annotations

import base64
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from compile_suite.files.places import user_paths
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Mode, Origin, Policy
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.importing import refusing, restoring
from compile_suite.sources.replay.calls import Call, Target
from compile_suite.sources.source import CARRIES_DATA, Source

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver

FEW_SPARES = 4  # a failure is told with no more, so its rerun command can name all their tests


@dataclass(frozen=True, kw_only=True)
class ReplayOrigin(Origin):
    module: str
    names: list[str]
    path: list[str]
    calls: list[str]  # each one's arguments, saved by torch, in base 64
    targets: list[list[str]] = field(default_factory=list)  # each one's module and names, where they differ
    differentiated: list[int] = field(default_factory=list)
    loops: list[list[int]] = field(default_factory=list)  # indices of calls, which come after all the others

    @property
    def each_target(self) -> list[Target]:
        stored = self.targets or [[self.module, *self.names]] * len(self.calls)
        return [Target("".join(target[:1]), tuple(target[1:])) for target in stored]

    @property
    def count(self) -> int:
        """How many of the calls are in no loop."""
        return min((index for loop in self.loops for index in loop), default=len(self.calls))


@dataclass(frozen=True, kw_only=True)
class RecordedCalls(Source[ReplayOrigin]):
    name = "replay"
    policy = Policy.RATCHET
    origin_type = ReplayOrigin
    has_extras = True

    confined: bool = True
    package: str
    path: tuple[str, ...]
    calls: tuple[Call, ...]
    differentiated: tuple[int, ...] = ()  # the indices of the calls that are made again with gradients
    loops: tuple[tuple[Call, ...], ...] = ()
    flags: tuple[str, ...] = ()  # for the rerun command, as NAME=VALUE

    def loading(self) -> Request[None]:
        return request(_load, self.path, self.package)

    def body(self, driver: Driver) -> None:
        from compile_suite.standalone.replay import replay_calls

        def saved(calls: Sequence[Call]) -> list[tuple[tuple[str, tuple[str, ...]], bytes]]:
            return [(call.target, call.payload) for call in calls]

        replay_calls(
            driver, saved(self.calls), self.differentiated, [*map(saved, self.loops)], restoring, self.is_exported
        )

    def numbered(self) -> dict[int, tuple[Call, str]]:
        """For each call number of a run, the recorded call and how it is made."""
        ways = ("", "with new values") if self.is_exported else ("",)
        made = [(call, how) for call in self.calls for how in ways]
        made += [
            (self.calls[index], "with gradients for its inputs") for index in self.differentiated for _ in range(4)
        ]
        made += [(call, "in its loop") for loop in self.loops for call in loop]
        return dict(enumerate(made, 1))

    def origin(self) -> ReplayOrigin:
        looped = list({call.payload: call for loop in self.loops for call in loop}.values())
        index = {call.payload: position for position, call in enumerate(looped, len(self.calls))}
        calls, (module, names) = [*self.calls, *looped], self.calls[0].target
        return ReplayOrigin(
            private=True,
            module=module,
            names=list(names),
            path=user_paths(list(self.path)),
            calls=[base64.b64encode(call.payload).decode() for call in calls],
            targets=[[call.target.module, *call.target.names] for call in calls],
            differentiated=list(self.differentiated),
            loops=[[index[call.payload] for call in loop] for loop in self.loops],
        )

    def rerun(self, mode: Mode, device: str) -> list[str]:
        flags = (f"replay={self.package}", *self.choosing(mode), f"scenario={self.scenario}", *self.flags)
        made = [call for call, _ in self.numbered().values()]
        spare = [call for call in made if call.is_spare][:FEW_SPARES]
        tests = dict.fromkeys(call.test for call in (*(call for call in made if not call.is_spare), *spare))
        return ["pytest", *tests, *(f"--compile-{flag}" for flag in flags)]

    @classmethod
    def write_out(cls, origin: ReplayOrigin, focus: Focus) -> Written:
        stored = [(tuple(target), call) for target, call in zip(origin.each_target, origin.calls, strict=True)]
        calls = f"CALLS = [(target, base64.b64decode(copy)) for target, copy in {stored!r}]"
        loops = f"[[CALLS[index] for index in loop] for loop in {origin.loops!r}]"
        loops += ", exports=True" * origin.is_exported
        program = f"replay_calls(driver, CALLS[:{origin.count}], {origin.differentiated!r}, {loops})"
        focused, run = focus.through_driver(program)
        return Written(run=run, definitions=[calls, focused], path=origin.path, notes=[CARRIES_DATA], confined=True)

    @classmethod
    def restored(cls, cell: Cell, origin: ReplayOrigin) -> RecordedCalls:
        calls = [
            Call("", 0, target, cell.device, payload=base64.b64decode(payload))
            for target, payload in zip(origin.each_target, origin.calls, strict=True)
        ]
        return cls(
            scenario=cell.scenario,
            family=cell.family,
            package=origin.module or cell.scenario.partition(".")[0],
            path=(*origin.path, *sys.path),
            calls=tuple(calls[: origin.count]),
            differentiated=tuple(origin.differentiated),
            loops=tuple(tuple(calls[index] for index in loop) for loop in origin.loops),
        )


def _load(path: tuple[str, ...], package: str) -> None:
    sys.path[:] = path
    with refusing(f"importing {package}, where it can write no file and send nothing,"):
        importlib.import_module(package)
