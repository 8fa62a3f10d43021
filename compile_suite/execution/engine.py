"""From a cell to its result: the reference, the mode, and the float64 runs where numbers differ. No torch.

Every run has a process of its own, so no run sees the caches, counters or damage of another.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from compile_suite.execution.jobs import Job, Program, Recording
from compile_suite.execution.launcher import Launcher, Layer
from compile_suite.execution.process import Lost, Step, read_output
from compile_suite.model import Cell, Outcome, Result
from compile_suite.model.comparison import Comparison, Rules
from compile_suite.model.modes import is_compiled

_RECORDING = "compile_suite.execution.recording"
_FLOAT64_RUNS = 4  # one exact, and three with simulated rounding


@dataclass
class _Reference:
    """The eager runs that all modes of one program share."""

    key: tuple[Program, str]
    stem: Path
    recording: Recording = field(default_factory=Recording)
    lost: Lost | None = None
    repeated_apart: bool = False
    unrepeatable: str = ""
    incidental: frozenset[str] = frozenset()  # captured variables that differ from run to run
    float64: list[Path] | None = None


class Engine:
    """Runs cells one after another. It is quickest when the modes of a program follow each other."""

    def __init__(self, launcher: Launcher, timeout: float) -> None:
        self._launcher, self._timeout = launcher, timeout
        self._loaded: dict[str, Layer] = {}
        self._reference: _Reference | None = None
        self._stems: list[Path] = []
        self.output = ""  # what the last cell printed
        self.exception: BaseException | None = None  # what it raised, if it ran in this process

    def run(self, cell: Cell, program: Program) -> Result:
        started = time.monotonic()
        result = Result(**vars(cell), torch=self._launcher.torch_version, outcome=Outcome.PASS)
        self.output, self.exception = "", None
        with _one_at_a_time() if program.options.tier == "large" else contextlib.nullcontext():
            try:
                self._fill(result, program)
            except Lost as lost:
                result.outcome, result.message, result.traceback = lost.outcome, str(lost), lost.stack
        differentiated = self._reference.recording.differentiated if self._reference else {}
        timeout = program.options.timeout or self._timeout
        # Only a failure gets a repro script, and the rest keeps results files small.
        result.origin = {**cell.origin, "timeout": timeout, "outputs": differentiated} if result.outcome.fails else {}
        result.seconds = round(time.monotonic() - started, 3)
        return result

    def _fill(self, result: Result, program: Program) -> None:
        reference = self._reference_for(program, result.device)
        eager = reference.recording
        self.output, self.exception = read_output(reference.stem), eager.exception
        if reference.lost:
            place = "" if result.mode == "eager" else "in the eager reference, "
            raise Lost(reference.lost.outcome, place + str(reference.lost), reference.lost.stack)
        if eager.skip:
            result.outcome, result.message = Outcome.SKIP, eager.skip
        elif problem := eager.invalid or reference.unrepeatable or _absent_operators(program, eager):
            result.outcome, result.message = Outcome.INVALID, problem
        else:
            recording = eager if result.mode == "eager" else self._run_mode(result.mode, reference)
            if recording.comparison.red and not reference.repeated_apart and not self._launcher.in_process:
                self._repeat(reference)  # before blaming the mode: eager may differ from process to process
                if reference.unrepeatable or reference.incidental:
                    return self._fill(result, program)
            _conclude(result, recording, program)
            result.notes += [
                f"not compared: {path} differs between eager runs" for path in sorted(reference.incidental)
            ]

    def _run_mode(self, mode: str, reference: _Reference) -> Recording:
        options = reference.key[0].options
        rules = Rules(mode, options.rtol, options.atol, options.strict, mode == "fake", reference.incidental)
        stem = self._launcher.new_stem()
        try:
            recording = self._record(reference, mode, stem, rules)
            self.exception = recording.exception
            if recording.comparison.may_be_rounding:
                recording.comparison = self._judged_by_float64(reference, stem, rules, recording.comparison)
            return recording
        finally:
            self.output = read_output(stem)
            shutil.rmtree(stem.parent, ignore_errors=True)

    def _judged_by_float64(self, reference: _Reference, stem: Path, rules: Rules, first: Comparison) -> Comparison:
        try:
            if reference.float64 is None:
                stems = [self._new_stem() for _ in range(_FLOAT64_RUNS)]
                for seed, run in enumerate(stems):
                    self._record(reference, f"float64 {seed}", run)
                reference.float64 = stems
            step = Step(f"{_RECORDING}:judge", (reference.stem, stem, rules, reference.float64))
            return self._call(reference.key[0], step, self._new_stem())
        except Lost as lost:
            return replace(first, notes=[*first.notes, f"the float64 rule could not be applied: {lost}"])

    def _reference_for(self, program: Program, device: str) -> _Reference:
        if self._reference and self._reference.key == (program, device):
            return self._reference
        self._reference = None
        while self._stems:
            shutil.rmtree(self._stems.pop().parent, ignore_errors=True)
        reference = _Reference((program, device), self._new_stem())
        job = self._job(reference, "eager", reference.stem)
        step = Step(f"{_RECORDING}:record_twice", (job, self._new_stem(), _repeat_rules(program)))
        try:
            if self._launcher.in_process:  # a breakpoint should be met once
                reference.recording = self._record(reference, "eager", reference.stem)
            else:
                reference.recording, repeated = self._call(program, step, reference.stem)
                if not repeated:  # it may only be state that the first run left in a module
                    self._repeat(reference)
        except Lost as lost:
            reference.lost = lost
        self._reference = reference
        return reference

    def _repeat(self, reference: _Reference) -> None:
        """Run eager again, in a process of its own."""
        reference.repeated_apart = True
        rules, stem = _repeat_rules(reference.key[0]), self._new_stem()
        comparison = self._record(reference, "repeat", stem, rules).comparison
        while incidental := {found.path for found in comparison.red if "captured[" in found.path}:
            reference.incidental |= incidental
            rules = replace(rules, unrepeatable=reference.incidental)
            step = Step(f"{_RECORDING}:judge", (reference.stem, stem, rules, []))
            comparison = self._call(reference.key[0], step, self._new_stem())
        if comparison.red:
            cause = (
                "it returns uninitialised memory, as from torch.empty"
                if comparison.poisoned
                else "it depends on something unseeded, such as the clock, uninitialised memory or a racy kernel"
            )
            reference.unrepeatable = f"eager cannot be repeated: {cause} ({comparison.red[0]})"

    def _new_stem(self) -> Path:
        self._stems.append(self._launcher.new_stem())
        return self._stems[-1]

    def _job(self, reference: _Reference, mode: str, stem: Path) -> Job:
        launcher, (program, device) = self._launcher, reference.key
        surroundings = None if launcher.in_process else (os.getcwd(), launcher.environment())
        return Job(program, mode, device, stem, launcher.cache, surroundings)

    def _record(self, reference: _Reference, mode: str, stem: Path, rules: Rules | None = None) -> Recording:
        job = self._job(reference, mode, stem)
        if rules:
            job = replace(job, reference=reference.stem, rules=rules)
        return self._call(job.program, Step(f"{_RECORDING}:record", (job,)), stem)

    def _call(self, program: Program, step: Step, stem: Path) -> Any:
        timeout = program.options.timeout or self._timeout
        key = repr(program.load)
        if key not in self._loaded:
            self._unload(keep=3)
            self._loaded[key] = self._launcher.layer.extended(program.load, self._launcher.new_stem(), timeout)
        return self._loaded[key].run(step, stem, timeout)

    def _unload(self, keep: int) -> None:
        while len(self._loaded) > keep:
            oldest = self._loaded.pop(next(iter(self._loaded)))
            if oldest.process and oldest.process is not self._launcher.layer.process:
                oldest.process.close()


def _repeat_rules(program: Program) -> Rules:
    return Rules("eager again", program.options.rtol, program.options.atol)


def _one_at_a_time() -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"compile-suite-large-{os.getuid()}.lock"))


def _qualified(operator: str) -> str:
    return "aten::" + operator.removeprefix("aten::").removeprefix("aten.")


def _absent_operators(program: Program, eager: Recording) -> str:
    absent = [name for name in map(_qualified, program.options.ops) if name not in eager.operators]
    return f"ops names {', '.join(absent)}, which no region runs in eager" if absent and not eager.unexpected else ""


def _conclude(result: Result, recording: Recording, program: Program) -> None:
    vars(result).update(vars(recording.evidence))
    comparison = recording.comparison
    result.differences, result.notes = list(comparison.differences), list(comparison.notes)
    result.observed, result.traceback = recording.observed, recording.traceback
    if recording.invalid:
        result.outcome, result.message, result.differences = Outcome.INVALID, recording.invalid, []
    elif comparison.red:
        first = comparison.red[0]
        result.outcome = Outcome.ERROR if first.kind in ("error", "backward_error") else Outcome.MISMATCH
        result.message = str(first)
    elif recording.unexpected:
        alike = "" if result.mode == "eager" else f", and {result.mode} raises alike"
        result.outcome, result.message = Outcome.INVALID, f"eager raises{alike}, at {recording.unexpected}"
    elif is_compiled(result.mode):
        result.missed_ops = [name for name in map(_qualified, program.options.ops) if name in recording.operators]
        if result.missed_ops:
            result.message = f"{', '.join(result.missed_ops)} must reach the backend, but ran outside any graph"
        elif result.recompile_limit_hit:
            result.message = "the recompile limit sent calls back to eager"
        elif not result.graphs:
            result.message = "no graph was executed"
        result.outcome = Outcome.FALLBACK if result.message else Outcome.PASS
