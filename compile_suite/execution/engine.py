"""From a cell to its result: which runs to make, and in which order. No torch.

Every run has a process of its own, so no run sees the caches, counters or damage of another.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock

from compile_suite.execution.conclusion import absent_operators, conclude, conclude_lost, conclude_unrepeatable
from compile_suite.execution.jobs import Program, Recording
from compile_suite.execution.reference import Reference
from compile_suite.execution.runner import Runner
from compile_suite.isolation.process import Lost, read_output
from compile_suite.model import Cell, Mode, Outcome, Result
from compile_suite.modes import mode_named


class Engine:
    """Runs cells one after another. It is quickest when the modes of a program follow each other."""

    def __init__(self, runner: Runner, timeout: float) -> None:
        self._runner, self._timeout = runner, timeout
        self._reference: Reference | None = None
        self.output = ""  # what the last cell printed
        self.exception: BaseException | None = None  # what it raised, if it ran in this process

    def run(self, cell: Cell, program: Program) -> Result:
        """Raises ``Refusal`` if the program cannot be loaded."""
        started = time.monotonic()
        result = self.unrun(cell, Outcome.PASS, "")
        self.output, self.exception = "", None
        with _one_at_a_time() if program.options.tier == "large" else contextlib.nullcontext():
            reference = self._reference_for(program, cell.device)
            try:
                self._fill(result, mode_named(cell.mode), reference)
            except Lost as lost:
                conclude_lost(result, lost)
        if result.outcome.fails:  # only a failure gets a repro script, and the rest keeps results files small
            outputs = reference.recording.differentiated
            result.origin = asdict(replace(program.origin(), timeout=reference.timeout, outputs=outputs))
        result.seconds = round(time.monotonic() - started, 3)
        return result

    def unrun(self, cell: Cell, outcome: Outcome, message: str) -> Result:
        return Result(**vars(cell), torch=self._runner.torch_version, outcome=outcome, message=message)

    def _fill(self, result: Result, mode: Mode, reference: Reference) -> None:
        eager, required_ops = reference.recording, reference.program.options.ops
        self.output, self.exception = read_output(reference.stem), eager.exception
        if reference.lost:
            conclude_lost(result, reference.lost, "" if mode.is_reference else "in the eager reference, ")
        elif eager.skip:
            result.outcome, result.message = Outcome.SKIP, eager.skip
        elif reference.unrepeatable:
            conclude_unrepeatable(result, reference.unrepeatable, reference.poisoned)
        elif problem := eager.invalid or absent_operators(required_ops, eager):
            result.outcome, result.message, result.call = Outcome.INVALID, problem, eager.call
        else:
            recording = eager if mode.is_reference else self._run_mode(mode, reference)
            # Before blaming the mode: eager may differ from process to process.
            if recording.comparison.red and reference.repeat_apart():
                return self._fill(result, mode, reference)
            conclude(result, mode, recording, required_ops)
            result.notes += [
                f"not compared: {path} differs between eager runs" for path in sorted(reference.incidental)
            ]

    def _run_mode(self, mode: Mode, reference: Reference) -> Recording:
        stem = self._runner.new_stem()
        try:
            recording = reference.record(mode, stem)
            self.exception = recording.exception
            if recording.comparison.may_be_rounding:
                recording.comparison = reference.judged_by_float64(mode, stem, recording.comparison)
            return recording
        finally:
            self.output = read_output(stem)
            shutil.rmtree(stem.parent, ignore_errors=True)

    def _reference_for(self, program: Program, device: str) -> Reference:
        if self._reference and (self._reference.program, self._reference.device) == (program, device):
            return self._reference
        if self._reference:
            self._reference.close()
        self._reference = None
        reference = Reference(self._runner, program, device, program.options.timeout or self._timeout)
        reference.make()
        self._reference = reference
        return reference


def _one_at_a_time() -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"compile-suite-large-{os.getuid()}.lock"))
