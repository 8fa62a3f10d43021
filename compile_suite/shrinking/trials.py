"""Judges candidates with the engine, several at once. No torch."""

from __future__ import annotations

import contextlib
import functools
import itertools
import shutil
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.pool import in_turn
from compile_suite.execution.runner import Runner
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Died, TimedOut
from compile_suite.model import Cell, Difference, Result
from compile_suite.model.outcome import ONLY_IF_STRICT
from compile_suite.model.variation import PLAIN, Variation
from compile_suite.modes import mode_named
from compile_suite.shrinking import candidate
from compile_suite.shrinking.candidate import Candidate
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.prepared import Edit, Prepared
from compile_suite.shrinking.symptom import Symptom


class Proposal(NamedTuple):
    listing: Listing
    edit: Edit = Edit()


@dataclass(frozen=True)
class Trial:
    prepared: Prepared
    result: Result
    symptom: Symptom  # that was looked for
    edits: tuple[Edit, ...]  # all that its inputs have been through
    variation: Variation = PLAIN  # that it ran with

    @property
    def listing(self) -> Listing:
        return self.prepared.listing

    @property
    def fails_alike(self) -> bool:
        return self.symptom.shows_in(self.result)

    @property
    def difference(self) -> Difference | None:
        return next(iter(self.symptom.differences_in(self.result)), None)


class Trials:
    def __init__(
        self,
        runner: Runner,
        program: Program,
        cell: Cell,
        timeout: float,
        workers: int,
        prepare: Callable[[Listing, Listing, Edit, Path], Prepared | None] = candidate.prepare,
    ) -> None:
        self.count, self._prepare = 0, prepare
        self._runner, self._program, self._cell = runner, program, cell
        self._timeout, self._workers = timeout, workers
        self._rejected: set[tuple[Listing, tuple[Edit, ...], Symptom]] = set()
        self._folders: list[Path] = []

    def first_of(
        self, parts: Iterable[tuple[Listing, Listing]], symptom: Symptom, keeps: Callable[[Trial], bool] | None = None
    ) -> Trial | None:
        """The first to fail alike. Each is a graph and a part of it. ``keeps`` is offered the trials of the others."""
        return self._first((self._work(graph, Proposal(part), symptom) for graph, part in parts), keeps)

    def first(self, parent: Trial, proposals: Iterable[Proposal]) -> Trial | None:
        """The first to fail alike. Later ones are begun meanwhile, but the answer does not depend on how many."""

        def key(proposal: Proposal) -> tuple[Listing, tuple[Edit, ...], Symptom]:
            return proposal.listing, _edits(parent, proposal.edit), parent.symptom

        def fresh() -> Iterable[Callable[[], Trial | None]]:
            for proposal in proposals:
                changes = proposal != Proposal(parent.listing) and proposal.listing.steps
                if changes and key(proposal) not in {*self._rejected, *asked}:
                    asked.append(key(proposal))
                    yield self._work(parent.listing, proposal, parent.symptom, parent)

        asked: list[tuple[Listing, tuple[Edit, ...], Symptom]] = []
        before = self.count
        found = self._first(fresh())
        self._rejected.update(asked[: self.count - before - bool(found)])
        return found

    def alone(self, parent: Trial, proposal: Proposal) -> Trial | None:
        """Whatever it shows."""
        self.count += 1
        return self._work(parent.listing, proposal, parent.symptom, parent)()

    def close(self) -> None:
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _first(
        self, works: Iterable[Callable[[], Trial | None]], keeps: Callable[[Trial], bool] | None = None
    ) -> Trial | None:
        settled = threading.Event()  # no later candidate is begun then

        def noting(work: Callable[[], Trial | None]) -> Trial | None:
            if (trial := work()) and trial.fails_alike:
                settled.set()
            return trial

        jobs = (functools.partial(noting, work) for work in itertools.takewhile(lambda _: not settled.is_set(), works))
        with contextlib.closing(in_turn(jobs, self._workers)) as trials:
            for trial in trials:
                self.count += 1
                if trial and trial.fails_alike:
                    return trial
                if trial and not (keeps and keeps(trial)):
                    shutil.rmtree(trial.listing.calls[0].files[0].parent, ignore_errors=True)
        return None

    def _work(
        self, source: Listing, proposal: Proposal, symptom: Symptom, parent: Trial | None = None
    ) -> Callable[[], Trial | None]:
        def work() -> Trial | None:
            self._folders.append(folder := self._runner.new_stem().parent)
            with contextlib.closing(Engine(self._runner, self._timeout)) as engine:
                question = request(self._prepare, source, *proposal, folder)
                try:
                    prepared = engine.ask(self._program, question)
                except (Died, TimedOut):  # eager's own fault
                    return None
                if not prepared or (parent and not _follows(parent, prepared)):
                    return None
                program = self._candidate(prepared.listing, symptom)
                result = engine.run(self._cell, program, beneath=False)
            variation = program.variation.in_mode(mode_named(self._cell.mode))
            return Trial(prepared, result, symptom, _edits(parent, proposal.edit), variation)

        return work

    def _candidate(self, listing: Listing, symptom: Symptom) -> Candidate:
        original = self._program
        options = replace(original.options, ops=(), timeout=None, ranks=0, strict=symptom.kind in ONLY_IF_STRICT)
        variation = symptom.variation_of_parts(original.variation)
        alike = {"confined": original.confined, "early_variables": original.early_variables}
        return Candidate(listing=listing, imports=original.loading(), options=options, variation=variation, **alike)  # type: ignore[arg-type]


def _edits(parent: Trial | None, edit: Edit) -> tuple[Edit, ...]:
    return (*(parent.edits if parent else ()), *([edit] if edit != Edit() else []))


def _follows(parent: Trial, prepared: Prepared) -> bool:
    """Whether eager takes it as it took the parent, and preparing it has not put back what was dropped."""
    before, after = parent.listing.names, prepared.listing.names
    grown = len(after) >= len(before) and after != before
    return {*prepared.errors} <= {"", *parent.prepared.errors} and not grown
