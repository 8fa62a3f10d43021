"""From recorded calls to cells: one for each callable and mode. No torch."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.model import Mode, Outcome, Refusal, Result
from compile_suite.modes import EAGER
from compile_suite.sources.replay.calls import Call, Recorded
from compile_suite.sources.replay.program import RecordedCalls


@dataclass
class Replay:
    package: str
    recorded: Recorded
    modes: tuple[Mode, ...]
    flags: tuple[str, ...]
    not_replayed: list[dict[str, str]] = field(default_factory=list)

    def tasks(self, names: list[str]) -> list[tuple[str, str]]:
        return [(name, device) for name in names for device in sorted({call.device for call in self._calls(name)})]

    def results(self, launcher: Launcher, timeout: float, workers: int, names: list[str]) -> Iterator[Result]:
        tasks = self.tasks(names)
        launcher.prepare((device, mode) for _, device in tasks for mode in self.modes)
        for results in in_parallel(launcher, timeout, workers, tasks, self._replay):
            yield from results

    def coverage(self) -> dict[str, Any]:
        recorded = self.recorded
        return {
            "package": self.package,
            "calls": recorded.seen,
            "kept": sum(map(len, recorded.calls.values())),
            "not_replayed": sorted(self.not_replayed, key=lambda gap: tuple(gap.values())),
            "not_recorded": dict(recorded.not_recorded),
            "no_tensors": sorted(recorded.without_tensors - {*recorded.calls}),
            "only_indirectly": sorted((recorded.public & recorded.reached) - recorded.called),
            "never_called": sorted(recorded.public - recorded.reached),
            "never_imported": sorted(recorded.modules - recorded.imported),
        }

    def _calls(self, name: str) -> list[Call]:
        ranked = sorted(self.recorded.calls[name].items(), key=lambda item: (item[1].test, item[0]))
        return [call for _, call in ranked]

    def _replay(self, engine: Engine, task: tuple[str, str]) -> list[Result]:
        name, device = task
        calls = [call for call in self._calls(name) if call.device == device]
        gaps = [(call, call.problem) for call in calls if call.problem]
        calls = [call for call in calls if not call.problem]
        # A call that eager cannot replay is dropped by itself, and the others still count.
        # Any other failure of eager is the harness's or the machine's, and each mode reports it.
        while calls and _is_gap(eager := _run(engine, self._program(name, calls), EAGER, device)):
            blamed = _blamed(eager, calls)
            gaps += [(call, f"eager cannot replay it: {eager.message}") for call in blamed]
            calls = [call for call in calls if not any(call is other for other in blamed)]
        self.not_replayed += [{"callable": name, "test": call.test, "why": why} for call, why in gaps]
        program = self._program(name, calls)
        if not calls:
            unrun = [engine.unrun(program.cell(mode, device), Outcome.INVALID, gaps[0][1]) for mode in self.modes]
            return [replace(result, uncheckable=True) for result in unrun]
        results = [_run(engine, program, mode, device) for mode in self.modes]
        for result in results:
            if result.outcome.fails:
                tests = dict.fromkeys(call.test for call in _blamed(result, calls))
                result.notes.insert(0, f"the input came from {', '.join(tests)}")
            result.notes += [f"not replayed: a call from {call.test}: {why}" for call, why in gaps]
        return results

    def _program(self, name: str, calls: list[Call]) -> RecordedCalls:
        modules = [module for module in self.recorded.imported if name.startswith(f"{module}.")]
        family = ".".join(max(modules, key=len, default=self.package).split(".")[: self.package.count(".") + 2])
        path = tuple(self.recorded.path)
        return RecordedCalls(
            scenario=name, family=family, package=self.package, path=path, calls=tuple(calls), flags=self.flags
        )


def _run(engine: Engine, program: RecordedCalls, mode: Mode, device: str) -> Result:
    cell = program.cell(mode, device)
    try:
        return engine.run(cell, program)
    except Refusal as refusal:
        return engine.unrun(cell, Outcome.INVALID, str(refusal))


def _is_gap(eager: Result) -> bool:
    return eager.uncheckable or eager.outcome is Outcome.SKIP


def _blamed(result: Result, calls: list[Call]) -> list[Call]:
    return [calls[result.call - 1]] if result.call else calls
