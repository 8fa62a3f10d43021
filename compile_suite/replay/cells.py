"""From recorded calls to cells: one for each callable and mode. No torch."""

from __future__ import annotations

import base64
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.execution.process import Step
from compile_suite.model import Cell, Outcome, Refusal, Result
from compile_suite.model.files import user_paths
from compile_suite.replay.calls import Call, Recorded

_PROGRAM = "compile_suite.replay.program"


@dataclass
class Replay:
    package: str
    recorded: Recorded
    modes: tuple[str, ...]
    rerun_options: list[str]
    not_replayed: list[dict[str, str]] = field(default_factory=list)

    def tasks(self, names: list[str]) -> list[tuple[str, str]]:
        return [(name, device) for name in names for device in sorted({call.device for call in self._calls(name)})]

    def results(self, launcher: Launcher, timeout: float, workers: int, names: list[str]) -> Iterator[Result]:
        tasks = self.tasks(names)
        launcher.prepare((device, mode) for _, device in tasks for mode in self.modes)

        def work(engine: Engine, task: tuple[str, str]) -> list[Result]:
            return self._replay(engine, *task, launcher.torch_version)

        for results in in_parallel(launcher, timeout, workers, tasks, work):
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

    def _replay(self, engine: Engine, name: str, device: str, torch: str) -> list[Result]:
        calls = [call for call in self._calls(name) if call.device == device]
        gaps = [(call, call.problem) for call in calls if call.problem]
        calls = [call for call in calls if not call.problem]
        # A call that eager cannot replay is dropped by itself, and the others still count.
        while calls and (trouble := self._eager_trouble(engine, name, device, calls)):
            blamed = _blamed(trouble, calls)
            gaps += [(call, f"eager cannot replay it: {trouble}") for call in blamed]
            calls = [call for call in calls if not any(call is other for other in blamed)]
        self.not_replayed += [{"callable": name, "test": call.test, "why": why} for call, why in gaps]
        results = []
        for mode in self.modes:
            cell = self._cell(name, mode, device, calls)
            if not calls:
                results.append(Result(**vars(cell), torch=torch, outcome=Outcome.INVALID, message=gaps[0][1]))
                continue
            result = engine.run(cell, self._program(calls))
            if result.outcome.fails:
                tests = dict.fromkeys(call.test for call in _blamed(result.message, calls))
                result.notes.insert(0, f"the input came from {', '.join(tests)}")
                result.origin.update(
                    module=calls[0].target.module,
                    names=list(calls[0].target.names),
                    path=user_paths(self.recorded.path),
                    calls=[base64.b64encode(call.payload).decode() for call in calls],
                )
            result.notes += [f"not replayed: a call from {call.test}: {why}" for call, why in gaps]
            results.append(result)
        return results

    def _eager_trouble(self, engine: Engine, name: str, device: str, calls: list[Call]) -> str:
        try:
            result = engine.run(self._cell(name, "eager", device, calls), self._program(calls))
        except Refusal as refusal:
            return str(refusal)
        return "" if result.outcome is Outcome.PASS else result.message

    def _program(self, calls: list[Call]) -> Program:
        load = Step(f"{_PROGRAM}:load", (tuple(self.recorded.path), self.package))
        return Program(load, Step(f"{_PROGRAM}:body", (tuple((call.target, call.payload) for call in calls),)))

    def _cell(self, name: str, mode: str, device: str, calls: list[Call]) -> Cell:
        tests = dict.fromkeys(call.test for call in calls)
        options = [f"--compile-replay={self.package}", f"--compile-mode={mode}", f"--compile-scenario={name}"]
        rerun = shlex.join(["pytest", *tests, *options, *self.rerun_options])
        modules = [module for module in self.recorded.imported if name.startswith(f"{module}.")]
        family = ".".join(max(modules, key=len, default=self.package).split(".")[: self.package.count(".") + 2])
        return Cell(scenario=name, mode=mode, device=device, family=family, source="replay", rerun=rerun)


def _blamed(message: str, calls: list[Call]) -> list[Call]:
    number = re.search(r"\b(?:at|restoring) call (\d+)", message)
    return [calls[int(number[1]) - 1]] if number and int(number[1]) <= len(calls) else calls
