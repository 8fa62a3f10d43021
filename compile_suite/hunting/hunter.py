"""One worker of a hunt: from the indexes of a batch to a result for each of its programs. No torch."""

from __future__ import annotations

import contextlib
import functools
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
from compile_suite.hunting import children
from compile_suite.hunting.findings import Finding, Findings
from compile_suite.hunting.programs import Generated, joined
from compile_suite.hunting.screening import Screened, companies, screen
from compile_suite.hunting.triage import Triage
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Died, Lost, TimedOut
from compile_suite.model import Cell, Mode, Outcome, Refusal, Result
from compile_suite.modes import DYNAMO, mode_named
from compile_suite.shrinking.candidate import Candidate, Edit
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial, Trials
from compile_suite.sources.generated import GeneratedProgram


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
            screened = self._screened(batch, [it for it in made if isinstance(it, Generated)])
            yield from (checked for part in screened for checked in self._checked(batch, part))
            for part in screened:
                if self._plan.shrinks and part.result.outcome.fails and "eager" not in part.result.beneath:
                    yield from self._shrunk(batch._replace(indexes=[it.index for it in part.programs]), part, folder)
        finally:
            self._engine.close()
            for unwanted in (folder, self._runner.cache / "kernels"):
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
            result = self._engine.unrun(self._cell(batch, [index]), outcome, why)
            return Checked(index, replace(result, ok=outcome is Outcome.SKIP))

        return [made.get(index) or missing(index) for index in batch.indexes]

    def _screened(self, batch: Batch, programs: list[Generated]) -> list[Screened]:
        trace = functools.partial(self._run, batch._replace(mode=DYNAMO))
        together = functools.partial(self._run, batch)
        alone = functools.partial(together, beneath=self._plan.shrinks)
        return [part for company in companies(programs, trace) for part in screen(company, together, alone)]

    def _candidate(self, listing: Listing) -> Candidate:
        return Candidate(listing=listing, imports=request(children.load), options=self._plan.options)

    def _run(self, batch: Batch, listing: Listing, beneath: bool = False) -> Result:
        return self._engine.run(self._cell(batch, batch.indexes), self._candidate(listing), beneath)

    def _cell(self, batch: Batch, indexes: Sequence[int]) -> Cell:
        seed, mode = self._plan.seed, batch.mode
        flags = [f"--seed={seed}", f"--start={indexes[0]}", f"--programs={indexes[-1] - indexes[0] + 1}"]
        flags += [f"--mode={mode.name}", f"--device={batch.device}"]
        flags += [*(f"--backend-option={option}" for option in mode.options), *self._plan.flags]
        return Cell(
            scenario=f"hunt/seed {seed}[{indexes[0]}]",
            mode=mode.name,
            device=batch.device,
            backend_options=list(mode.options),
            family="hunt",
            source=GeneratedProgram.name,
            rerun=shlex.join(["compile-suite", "hunt", *flags]),
        )

    def _checked(
        self, batch: Batch, part: Screened, finding: Finding | None = None, is_first: bool = False
    ) -> Iterator[Checked]:
        together = self._cell(batch, [it.index for it in part.programs])
        is_ok = part.result.outcome.agrees or part.result.uncheckable
        for program in part.programs:
            cell = self._cell(batch, [program.index])
            rerun = together.rerun if part.result.outcome.fails else cell.rerun
            result = replace(part.result, scenario=cell.scenario, rerun=rerun, ok=is_ok)
            if finding:
                result.ok, result.shrunk, result.xfail = bool(finding.entry), finding.shrunk, finding.failure.xfail
            yield Checked(program.index, result, program, finding, is_first and program is part.programs[0])

    def _shrunk(self, batch: Batch, part: Screened, folder: Path) -> Iterator[Checked]:
        """An error of ours leaves this one program red and not shrunk, and does not cost the rest of a long hunt."""
        try:
            return self._checked(batch, part, *self._folded(batch, joined(part.programs), part.result, folder))
        except Refusal:
            raise
        except Exception as error:
            message = f"{part.result.message} (shrinking it failed: {type(error).__name__}: {error})"
            return self._checked(batch, part._replace(result=replace(part.result, message=message)))

    def _folded(self, batch: Batch, listing: Listing, failure: Result, folder: Path) -> tuple[Finding | None, bool]:
        """The lowest layer that fails is at fault, and is the quickest to shrink in."""
        if lowest := _lowest_failing(failure):
            batch = batch._replace(mode=lowest)
            failure = self._run(batch, listing)
        program, cell = self._candidate(listing), self._cell(batch, batch.indexes)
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
