"""The eager runs that all modes of one program share. No torch."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path

from compile_suite.execution import jobs
from compile_suite.execution.jobs import Job, Program, Recording
from compile_suite.execution.runner import Runner
from compile_suite.execution.support import REPEAT, float64
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Lost
from compile_suite.model import Difference, Mode
from compile_suite.model.comparison import Comparison, Rules
from compile_suite.modes import EAGER

_FLOAT64_RUNS = 4  # one exact, and three with simulated rounding


class Reference:
    def __init__(self, runner: Runner, program: Program, device: str, timeout: float) -> None:
        self.program, self.device, self.timeout = program, device, timeout
        self.recording = Recording()
        self.lost: Lost | None = None
        self.unrepeatable: Difference | None = None  # how a second eager run differs
        self.poisoned = False  # whether that is for uninitialised memory
        self.incidental: frozenset[str] = frozenset()  # captured variables that differ from run to run
        self._runner = runner
        self._stems: list[Path] = []
        self._repeated_apart = not runner.isolates
        self._float64: list[Path] | None = None
        self.stem = self._new_stem()

    def make(self) -> None:
        job = self._job(EAGER, self.stem)
        try:
            if not self._runner.isolates:  # a breakpoint should be met once
                self.recording = self._ask(request(jobs.record, job), self.stem)
                return
            again = self._job(REPEAT, self._new_stem(), compared=True)
            self.recording, repeated = self._ask(request(jobs.record_twice, job, again), self.stem)
            if not repeated:  # it may only be state that the first run left in a module
                self.repeat_apart()
        except Lost as lost:
            self.lost = lost

    def repeat_apart(self) -> bool:
        """Run eager again in a process of its own, once. Returns whether that changes what can be compared."""
        if self._repeated_apart:
            return False
        self._repeated_apart = True
        stem = self._new_stem()
        comparison = self.record(REPEAT, stem).comparison
        while incidental := {found.path for found in comparison.red if found.root == "captured"}:
            self.incidental |= incidental
            comparison = self._judge(REPEAT, stem, [])
        self.unrepeatable, self.poisoned = next(iter(comparison.red), None), comparison.poisoned
        return bool(self.unrepeatable or self.incidental)

    def record(self, mode: Mode, stem: Path) -> Recording:
        """Run the program in a mode, and compare it with this reference."""
        return self._ask(request(jobs.record, self._job(mode, stem, compared=True)), stem)

    def judged_by_float64(self, mode: Mode, stem: Path, first: Comparison) -> Comparison:
        try:
            if self._float64 is None:
                stems = [self._new_stem() for _ in range(_FLOAT64_RUNS)]
                for seed, run in enumerate(stems):
                    self._ask(request(jobs.record, self._job(float64(seed), run)), run)
                self._float64 = stems
            return self._judge(mode, stem, self._float64)
        except Lost as lost:
            return replace(first, notes=[*first.notes, f"the float64 rule could not be applied: {lost}"])

    def close(self) -> None:
        while self._stems:
            shutil.rmtree(self._stems.pop().parent, ignore_errors=True)

    def _judge(self, mode: Mode, stem: Path, float64_runs: list[Path]) -> Comparison:
        return self._ask(request(jobs.judge, self.stem, stem, self._rules(mode), float64_runs), self._new_stem())

    def _rules(self, mode: Mode) -> Rules:
        options = self.program.options
        strict = options.strict and mode != REPEAT
        return Rules(mode.name, options.rtol, options.atol, strict, mode.metadata_only, self.incidental)

    def _job(self, mode: Mode, stem: Path, compared: bool = False) -> Job:
        job = Job(self.program, mode, self.device, stem, self._runner.cache, self._runner.surroundings())
        return replace(job, reference=self.stem, rules=self._rules(mode)) if compared else job

    def _ask(self, question: Request[Reply], stem: Path) -> Reply:
        return self._runner.ask(self.program, question, stem, self.timeout)

    def _new_stem(self) -> Path:
        self._stems.append(self._runner.new_stem())
        return self._stems[-1]
