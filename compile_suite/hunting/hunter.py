"""One worker of a hunt: from the indexes of a batch to a result for each of its programs. No torch."""

from __future__ import annotations

import contextlib
import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from compile_suite.authoring import Options
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.expectations.verdict import with_verdict
from compile_suite.hunting import children
from compile_suite.hunting.findings import Finding, Findings
from compile_suite.hunting.programs import Generated
from compile_suite.hunting.triage import Triage
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Died, Lost, TimedOut
from compile_suite.model import Cell, Mode, Outcome, Refusal, Result
from compile_suite.modes import mode_named
from compile_suite.shrinking.candidate import Candidate
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.prepared import Edit
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial, Trials
from compile_suite.sources.generated import GeneratedProgram

_POLICY = GeneratedProgram.policy


@dataclass(frozen=True)
class Plan:
    seed: int
    options: Options
    timeout: float
    shrinks: bool
    flags: tuple[str, ...]  # for a rerun command


class Batch(NamedTuple):
    indexes: Sequence[int]
    device: str
    mode: Mode


@dataclass
class Checked:
    """A failure with no finding has not been shrunk."""

    index: int
    result: Result
    program: Generated | None = None
    finding: Finding | None = None
    is_first: bool = False  # of its finding


class Hunter:
    def __init__(self, launcher: Launcher, plan: Plan, findings: Findings) -> None:
        self._plan, self._findings, self._stock = plan, findings, launcher.cache
        self._runner = ForkingRunner(launcher)
        # No generated kernel is ever wanted after its batch, so none goes into the user's cache.
        self._runner.cache = launcher.new_stem().parent
        self._engine = Engine(self._runner, plan.timeout)

    def check(self, batch: Batch) -> Iterator[Checked]:
        """Each failure comes twice: at once, and again when it has been shrunk."""
        folder = self._runner.new_stem().parent
        try:
            made = self._generated(batch, folder)
            yield from (it for it in made if isinstance(it, Checked))
            screened = [self._screened(batch, it) for it in made if isinstance(it, Generated)]
            yield from screened
            for it in screened:
                if self._plan.shrinks and it.result.outcome.fails and "eager" not in it.result.beneath:
                    yield self._shrunk(batch, it, folder)
        finally:
            self._engine.close()
            for unwanted in (folder, self._runner.cache / "kernels", self._runner.cache / "triton"):
                shutil.rmtree(unwanted, ignore_errors=True)

    def _generated(self, batch: Batch, folder: Path) -> list[Generated | Checked]:
        """Eager itself may crash on what it is tried with, and that costs one program. An error of ours is red."""
        making = Candidate(listing=Listing((), ()), imports=request(children.load_operators, self._stock))
        question = request(children.generate, self._plan.seed, batch.indexes, batch.device, self._stock, folder)
        outcome, why, made = Outcome.SKIP, f"eager cannot run it on {batch.device}", {}
        try:
            made = {program.index: program for program in self._engine.ask(making, question)}
        except Lost as lost:
            if len(batch.indexes) > 1:
                singles = (batch._replace(indexes=[index]) for index in batch.indexes)
                return [it for single in singles for it in self._generated(single, folder)]
            outcome = Outcome.SKIP if isinstance(lost, (Died, TimedOut)) else Outcome.INVALID
            why = f"it could not be generated: {lost}"

        def missing(index: int) -> Checked:
            result = self._engine.unrun(self._cell(batch, index), outcome, why)
            return Checked(index, with_verdict(result, _POLICY))

        return [made.get(index) or missing(index) for index in batch.indexes]

    def _screened(self, batch: Batch, program: Generated) -> Checked:
        """A run stops at its first gross difference, since shrinking needs no more."""
        cell, candidate = self._cell(batch, program.index), self._candidate(program.listing)
        with contextlib.closing(Engine(self._runner, self._plan.timeout, stops_early=True)) as engine:
            result = engine.run(cell, candidate, beneath=self._plan.shrinks)
        return Checked(program.index, with_verdict(result, _POLICY), program)

    def _candidate(self, listing: Listing) -> Candidate:
        return Candidate(listing=listing, imports=request(children.load), options=self._plan.options)

    def _run(self, batch: Batch, listing: Listing, beneath: bool = False) -> Result:
        return self._engine.run(self._cell(batch, batch.indexes[0]), self._candidate(listing), beneath)

    def _cell(self, batch: Batch, index: int) -> Cell:
        seed, mode = self._plan.seed, batch.mode
        flags = [f"--seed={seed}", f"--start={index}", "--programs=1"]
        flags += [f"--mode={mode.name}", f"--device={batch.device}"]
        flags += [*(f"--backend-option={option}" for option in mode.compiler.options), *self._plan.flags]
        return Cell(
            scenario=f"hunt/seed {seed}[{index}]",
            mode=mode.name,
            device=batch.device,
            backend_options=list(mode.compiler.options),
            family="hunt",
            source=GeneratedProgram.name,
            rerun=shlex.join(["compile-suite", "hunt", *flags]),
        )

    def _shrunk(self, batch: Batch, checked: Checked, folder: Path) -> Checked:
        """An error of ours leaves this one program red and not shrunk, and does not cost the rest of a long hunt."""
        assert checked.program
        result, listing = checked.result, checked.program.listing
        try:
            finding, is_first = self._folded(batch._replace(indexes=[checked.index]), listing, result, folder)
        except Refusal:
            raise
        except Exception as error:
            message = f"{result.message} (shrinking it failed: {type(error).__name__}: {error})"
            return replace(checked, result=replace(result, message=message))
        if finding:
            result = replace(result, shrunk=finding.shrunk, xfail=finding.failure.xfail)
            with_verdict(result, _POLICY, finding.entry)
        return replace(checked, result=result, finding=finding, is_first=is_first)

    def _folded(self, batch: Batch, listing: Listing, failure: Result, folder: Path) -> tuple[Finding | None, bool]:
        """The lowest layer that fails is at fault, and is the quickest to shrink in."""
        if lowest := _lowest_failing(failure):
            batch = batch._replace(mode=lowest)
            failure = self._run(batch, listing)
        program, cell = self._candidate(listing), self._cell(batch, batch.indexes[0])
        with contextlib.closing(Trials(self._runner, program, cell, self._plan.timeout, 1, children.prepare)) as trials:
            prepared = self._engine.ask(program, request(children.prepare, listing, listing, Edit(), folder))
            if not prepared or not failure.outcome.fails:
                return None, False
            start = Trial(prepared, failure, Symptom.of(failure).anywhere(), ())
            shrunk = Triage(trials, start, lambda: self._findings.causes(failure)).run()
            # The whole program may have had a fault of the backend's and one of torch's, and this may be the second.
            if not batch.mode.built_in and _lowest_failing(alone := self._run(batch, shrunk.listing, beneath=True)):
                return self._folded(batch, shrunk.listing, alone, folder)
            return self._findings.add(shrunk, cell.scenario)


def _lowest_failing(result: Result) -> Mode | None:
    return next((mode_named(name) for name, outcome in result.beneath.items() if outcome.fails), None)
