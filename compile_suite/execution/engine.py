"""From a cell to its result: which runs to make, and in which order. No torch.

Every run has a process of its own, so no run sees the caches, counters or damage of another.
"""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import tempfile
import time
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock

from compile_suite.execution import generator
from compile_suite.execution.activity import doing
from compile_suite.execution.conclusion import (
    absent_operators,
    conclude,
    conclude_lost,
    conclude_unrepeatable,
    note_limits,
    why_not_varied,
    why_unrepeatable,
)
from compile_suite.execution.effects import Effect, conclude_confined, effects_of
from compile_suite.execution.jobs import Program, Recording, graph_caches_of
from compile_suite.execution.reference import NOTHING, Reference
from compile_suite.execution.runner import Runner
from compile_suite.files.secrets import occurring
from compile_suite.isolation.messages import Reply, Request
from compile_suite.isolation.process import Died, Lost, TimedOut, read_output
from compile_suite.model import Cell, Evidence, Mode, Outcome, Result
from compile_suite.model.keeping import first_portion
from compile_suite.modes import AOT, EAGER, INDUCTOR, mode_named


class Engine:
    """Runs cells one after another. It is quickest when the modes of a program follow each other."""

    def __init__(self, runner: Runner, timeout: float, hasty: bool = False) -> None:
        """A hasty one finds only the first differences of a failure. It gives the same outcomes and signatures."""
        self._runner, self._timeout, self._hasty = runner, timeout, hasty
        self._reference: Reference | None = None
        self._measured: dict[Mode, Result] = {}  # against that reference
        self._effects: list[Effect] = []  # that were held back in the last run of a mode
        self.output = ""  # what the last cell printed
        self.exception: BaseException | None = None  # what it raised, if it ran in this process

    def run(self, cell: Cell, program: Program, beneath: bool = True) -> Result:
        """Raises ``Refusal`` if the program cannot be loaded. With ``beneath``, a failure's first layer is found."""
        started, mode = time.monotonic(), mode_named(cell.mode, tuple(cell.backend_options))
        self.output, self.exception = "", None
        with _one_at_a_time() if program.options.tier == "large" else contextlib.nullcontext():
            reference = self._reference_for(program, cell.device)
            result = self._measure(cell, mode, reference)
            if result.outcome.fails and reference.lost and not mode.is_reference:
                result.beneath[EAGER.name] = result.outcome
            elif beneath and self._runner.isolates:
                output = self.output
                if result.outcome.fails:
                    self._measure_beneath(result, cell, mode, reference)
                if (result.outcome.fails or result.missed_ops) and not mode.built_in:
                    self._find_inheritance(result, cell, reference)
                self.output = output
        known = program.secrets() | reference.recording.secrets
        result.secrets = occurring(known, repr(replace(result, origin={})))
        result.seconds = round(time.monotonic() - started, 3)
        return result

    def ask(self, program: Program, question: Request[Reply]) -> Reply:
        """The answer from a process of its own, which has the program's imports. Raises ``Lost`` if there is none."""
        stem = self._runner.new_stem()
        try:
            return self._runner.ask(program, question, stem, self._timeout)
        finally:
            shutil.rmtree(stem.parent, ignore_errors=True)

    def run_as(self, cell: Cell, program: Program, mode: Mode) -> Result:
        """In a mode that no table has, and in no layer beneath it."""
        return self._measure(cell, mode, self._reference_for(program, cell.device))

    def watch(self, program: Program, device: str, mode: Mode) -> None:
        """Run the program for what the mode's adapter writes down, and compare nothing. The run may die."""
        reference, stem = self._reference_for(program, device), self._runner.new_stem()
        try:
            with contextlib.suppress(Died, TimedOut):
                reference.run(mode, stem, keeping=NOTHING)
        finally:
            shutil.rmtree(stem.parent, ignore_errors=True)

    def close(self) -> None:
        if self._reference:
            self._reference.close()
        self._reference, self._measured = None, {}

    def unrun(self, cell: Cell, outcome: Outcome, message: str) -> Result:
        return Result(**vars(cell), torch=self._runner.torch_version, outcome=outcome, message=message)

    def _measure(self, cell: Cell, mode: Mode, reference: Reference) -> Result:
        result = self._measured[mode] = self.unrun(cell, Outcome.PASS, "")
        self._effects = []
        try:
            self._fill(result, mode, reference)
        except Lost as lost:
            conclude_lost(result, lost)
        if reference.program.confined:
            conclude_confined(result, effects_of(reference.stem), reference.lost, self._effects)
        self._note_origin(result, reference)
        return result

    def _measure_beneath(self, result: Result, cell: Cell, mode: Mode, reference: Reference) -> None:
        """A first failing mode is measured, whichever modes were asked for."""
        for layer in mode.layers[:-1]:
            lower = self._measured.get(layer) or self._measure(cell, layer, reference)
            result.beneath[layer.name] = lower.outcome
            if lower.outcome.fails:
                result.notes.append(f"{layer.name}, a layer beneath, fails too: {lower.outcome}: {lower.message}")
                break

    def _find_inheritance(self, result: Result, cell: Cell, reference: Reference) -> None:
        """A backend is not to blame for a failure that one of torch's own layers has in the same way."""
        for layer in (INDUCTOR if result.uses_inductor else AOT).layers:
            lower = self._measured.get(layer) or self._measure(cell, layer, reference)
            if result.fails_within(lower):
                result.inherits = {"mode": layer.name, "message": lower.message}
                if result.outcome.fails and layer.name not in result.beneath:
                    result.beneath[layer.name] = lower.outcome
                    result.notes.append(f"torch's own {layer.name} fails in the same way: {lower.message}")
                return

    def _fill(self, result: Result, mode: Mode, reference: Reference) -> None:
        eager, required_ops = reference.recording, reference.program.options.ops
        self.output, self.exception = read_output(reference.stem), eager.exception
        if reference.lost:
            conclude_lost(result, reference.lost, "" if mode.is_reference else "in the eager reference, ")
        elif eager.skip:
            result.outcome, result.message = Outcome.SKIP, eager.skip
        elif reference.program.variation and (why := why_not_varied(reference)):
            result.outcome, result.message, result.call = Outcome.SKIP, why, eager.call
        elif reference.unrepeatable:
            conclude_unrepeatable(result, reference.unrepeatable, reference.poisoned)
        elif problem := eager.invalid or absent_operators(required_ops, eager):
            result.outcome, result.message = Outcome.INVALID, problem
            result.call, result.uncheckable = eager.call, eager.uncheckable
        else:
            recording = eager if mode.is_reference else self._run_mode(mode, reference)
            conclude(result, mode, recording, required_ops)
            note_limits(result, mode, recording, reference)
            if mode.own_generator and recording.traits.draws and not result.outcome.fails:
                self._try_own_generator(result, mode.own_generator, reference)

    def _try_own_generator(self, result: Result, mode: Mode, reference: Reference) -> None:
        with contextlib.closing(generator.reference_for_other_draws(reference)) as apart:
            if why := generator.obstacle(apart):
                result.leave_unchecked(f"not run: {mode.name}, since on other random numbers {why}")
                return
            try:
                recording = self._run_mode(mode, apart)
                if recording.comparison.red or recording.invalid:
                    conclude(result, mode, replace(recording, evidence=_evidence_of(result)), ())
                else:
                    result.notes.append(f"{mode.name} agrees too, in all that does not depend on the draws")
                    left = [note for note in recording.comparison.unchecked if note not in result.unchecked]
                    result.leave_unchecked(*(f"in {mode.name}, {note}" for note in left))
            except Lost as lost:
                conclude_lost(result, lost, f"in {mode.name}, ")
            self._note_origin(result, apart)

    def _run_mode(self, mode: Mode, reference: Reference) -> Recording:
        recording = self._run_once(mode, reference, self._hasty)
        if recording.stopped and not recording.comparison.red:  # it was only rounding
            recording = self._run_once(mode, reference, hasty=False)
        self._compare_what_is_left(mode, reference, recording)
        return recording

    def _compare_what_is_left(self, mode: Mode, reference: Reference, recording: Recording) -> None:
        """Arrays whose digests differ, and which there was no room for, are made again a portion at a time."""
        comparison, size, done = recording.comparison, reference.recording.portion or math.inf, 1
        while (wanted := comparison.wanted) and not recording.invalid:
            waiting = sum({extent.digest: extent.size for extent in wanted.values()}.values())
            portion, done = first_portion(wanted, size), done + 1
            comparison.left = {place: extent for place, extent in comparison.left.items() if place not in portion}
            total = done - 1 + max(1, math.ceil(waiting / size))
            with doing(f"portion {done} of about {total}"), contextlib.closing(reference.for_portion(portion)) as part:
                recording.invalid = part.recording.invalid or why_unrepeatable(part.unrepeatable, part.poisoned)
                if not recording.invalid:
                    later = self._run_once(mode, part, hasty=False)
                    recording.invalid, recording.traceback = later.invalid, recording.traceback or later.traceback
                    comparison.add(later.comparison)

    def _run_once(self, mode: Mode, reference: Reference, hasty: bool) -> Recording:
        stem = self._runner.new_stem()
        try:
            with doing(f"running {mode.name}"):
                if reference.program.variation == "warm":
                    recording = self._run_warm(mode, reference, stem)
                else:
                    recording = reference.run(mode, stem, reference.stem, hasty=hasty)
            self.exception, self._effects = recording.exception, recording.effects
            if recording.comparison.rounded:
                recording.comparison = reference.judged_by_float64(mode, stem, recording.comparison, recording.stopped)
            if reference.draws:
                generator.drop_chance_differences(reference, recording)
            return recording
        finally:
            self.output = read_output(stem)
            shutil.rmtree(stem.parent, ignore_errors=True)

    def _run_warm(self, mode: Mode, reference: Reference, stem: Path) -> Recording:
        first = self._runner.new_stem()
        try:
            cold = reference.run(mode, first, keeping=NOTHING)
            warm = reference.run(mode, stem, reference.stem, graph_caches=graph_caches_of(first))
        finally:
            shutil.rmtree(first.parent, ignore_errors=True)
        # Only the run that builds a graph sees inside it.
        warm.traits.draws |= cold.traits.draws
        warm.evidence.extern_ops = sorted({*warm.evidence.extern_ops, *cold.evidence.extern_ops})
        return warm

    def _reference_for(self, program: Program, device: str) -> Reference:
        if self._reference and self._reference.serves(program, device):
            return self._reference
        self.close()
        reference = Reference(self._runner, program, device, program.options.timeout or self._timeout)
        try:
            reference.make()
        except BaseException:
            reference.close()
            raise
        self._reference = reference
        return reference

    def _note_origin(self, result: Result, reference: Reference) -> None:
        """Only a failure gets a repro script, and leaving the rest without keeps results files small."""
        if result.outcome.fails and not result.origin:
            options = reference.program.options
            origin = replace(
                reference.program.origin(),
                timeout=reference.timeout,
                outputs=reference.recording.differentiated,
                dropped=sorted(reference.dropped),
                imports=list(self._runner.imports),
                draw_seed=reference.draw_seed,
                rtol=options.rtol,
                atol=options.atol,
                strict=options.strict,
            )
            result.origin = asdict(origin)


def _evidence_of(result: Result) -> Evidence:
    return Evidence(**{name: getattr(result, name) for name in vars(Evidence())})


def _one_at_a_time() -> FileLock:
    return FileLock(Path(tempfile.gettempdir(), f"compile-suite-large-{os.getuid()}.lock"))
