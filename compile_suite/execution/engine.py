"""Runs cells. It keeps a program's reference for its other modes, and finds the layer at which a failure begins.

Every run has a process of its own, so no run sees the caches, counters or damage of another. No torch.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from compile_suite.execution.jobs import Program
from compile_suite.execution.measurement import Measurement
from compile_suite.execution.reference import Reference
from compile_suite.execution.runner import Runner
from compile_suite.execution.runs import Runs
from compile_suite.files.secrets import occurring
from compile_suite.isolation.messages import Reply, Request
from compile_suite.isolation.process import Died, TimedOut
from compile_suite.model import Cell, Mode, Outcome, Result
from compile_suite.model.comparison import NOTHING
from compile_suite.modes import AOT, EAGER, INDUCTOR, mode_named


class Engine:
    """It is quickest when the modes of a program follow each other."""

    def __init__(self, runner: Runner, timeout: float, stops_early: bool = False) -> None:
        """With ``stops_early`` it finds only the first differences of a failure, and the same outcome and signature."""
        self._runner, self._timeout, self._stops_early = runner, timeout, stops_early
        self._reference: Reference | None = None
        self._subject: object = None  # what that is the reference for
        self._measured: dict[Mode, Result] = {}  # against it
        self.output = ""  # what the last cell printed
        self.exception: BaseException | None = None  # what it raised, if it ran in this process

    def run(self, cell: Cell, program: Program, beneath: bool = True) -> Result:
        """Raises ``Refusal`` if the program cannot be loaded. With ``beneath``, a failure's first layer is found."""
        started, mode = time.monotonic(), mode_named(cell.mode, cell.backend_options)
        self.output, self.exception = "", None
        with _one_at_a_time() if program.options.tier == "large" else contextlib.nullcontext():
            reference = self._reference_for(program, cell.device, mode)
            measured = self._measure(cell, mode, reference)
            traced = (*measured.result.numpy_draws,)
            if measured.result.outcome.fails and traced not in ((), program.numpy_draws):
                reference = self._reference_for(replace(program, numpy_draws=traced), cell.device, mode)
                measured = self._measure(cell, mode, reference)
            result = self._measured[mode] = measured.result
            self.output, self.exception = measured.output, measured.exception
            if result.outcome.fails and reference.lost and not mode.is_reference:
                result.beneath[EAGER.name] = result.outcome
            elif beneath and self._runner.isolates and not (program.artifact and mode.exports):
                if result.outcome.fails:
                    self._measure_beneath(result, cell, mode, reference)
                if (result.outcome.fails or result.missed_ops) and not mode.built_in:
                    self._find_inheritance(result, cell, reference)
        result.seconds = round(time.monotonic() - started, 3)
        return _with_secrets(result, reference)

    def ask(self, program: Program, question: Request[Reply]) -> Reply:
        """The answer from a process of its own, which has the program's imports. Raises ``Lost`` if there is none."""
        stem = self._runner.new_stem()
        try:
            return self._runner.ask(program, question, stem, self._timeout)
        finally:
            shutil.rmtree(stem.parent, ignore_errors=True)

    def run_as(self, cell: Cell, program: Program, mode: Mode) -> Result:
        """In a mode that no table has, and in no layer beneath it."""
        return self._measure(cell, mode, self._reference_for(program, cell.device, mode)).result

    def judge(
        self, cell: Cell, program: Program, shown: Path, left_out: frozenset[str], custom_ops: list[str]
    ) -> tuple[Result, frozenset[str]]:
        """The outcome of a run that was made elsewhere, given its trace. And the paths that vary between eager runs."""
        mode = mode_named(cell.mode, cell.backend_options)
        reference = self._reference_for(program, cell.device, mode)
        varying, reference.runs.incidental = reference.runs.incidental, reference.runs.incidental | left_out
        result = replace(self.unrun(cell, Outcome.PASS, ""), custom_ops=custom_ops)
        Measurement(result, mode, reference, shown=shown)
        reference.runs.incidental = varying
        return _with_secrets(result, reference), varying

    def watch(self, program: Program, device: str, mode: Mode) -> None:
        """Run the program for what the mode's adapter writes down, and compare nothing. The run may die."""
        runs = self._reference_for(program, device, mode).runs
        with contextlib.suppress(Died, TimedOut):
            runs.make(mode, runs.new_stem(), keeping=NOTHING)

    def close(self) -> None:
        if self._reference:
            self._reference.runs.close()
        self._reference, self._measured = None, {}

    def unrun(self, cell: Cell, outcome: Outcome, message: str) -> Result:
        return Result(**vars(cell), torch=self._runner.torch_version, outcome=outcome, message=message)

    def _reference_for(self, program: Program, device: str, mode: Mode) -> Reference:
        program, surroundings = program.in_mode(mode), self._runner.surroundings()
        subject = (program, device, surroundings and surroundings.lasting())
        if not self._reference or subject != self._subject:
            self.close()
            runs = Runs(self._runner, program, device, program.options.timeout or self._timeout)
            self._reference, self._subject = Reference(runs), subject
        return self._reference

    def _measure(self, cell: Cell, mode: Mode, reference: Reference) -> Measurement:
        return Measurement(self.unrun(cell, Outcome.PASS, ""), mode, reference, self._stops_early)

    def _layer(self, cell: Cell, layer: Mode, reference: Reference) -> Result:
        if layer not in self._measured:
            self._measured[layer] = self._measure(cell, layer, reference).result
        return self._measured[layer]

    def _measure_beneath(self, result: Result, cell: Cell, mode: Mode, reference: Reference) -> None:
        """A first failing mode is measured, whichever modes were asked for."""
        for layer in mode.layers[:-1]:
            lower = self._layer(cell, layer, reference)
            result.beneath[layer.name] = lower.outcome
            if lower.outcome.fails:
                how = "for the same reason" if lower.is_misregistered and result.is_misregistered else lower.message
                result.notes.append(f"{layer.name}, a layer beneath, fails too: {lower.outcome}: {how}")
                break

    def _find_inheritance(self, result: Result, cell: Cell, reference: Reference) -> None:
        """A backend is not to blame for a failure that one of torch's own layers has in the same way."""
        for layer in (INDUCTOR if result.uses_inductor else AOT).layers:
            lower = self._layer(cell, layer, reference)
            if result.fails_within(lower):
                result.inherits = {"mode": layer.name, "message": lower.message}
                if result.outcome.fails and layer.name not in result.beneath:
                    result.beneath[layer.name] = lower.outcome
                    result.notes.append(f"torch's own {layer.name} fails in the same way: {lower.message}")
                return


def _with_secrets(result: Result, reference: Reference) -> Result:
    known = reference.runs.program.secrets() | reference.recording.secrets
    result.secrets = occurring(known, repr(replace(result, origin={})))
    return result


def _one_at_a_time() -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"compile-suite-large-{os.getuid()}.lock"))
