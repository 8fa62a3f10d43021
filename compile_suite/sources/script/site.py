"""Checks the calls of one site of a script as they come, and gives its cells their results. No torch."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compile_suite.execution.activity import doing
from compile_suite.execution.conclusion import conclude_lost, drawn_as_traced
from compile_suite.execution.effects import Effect, conclude_confined
from compile_suite.execution.jobs import Recording
from compile_suite.execution.runs import Runs
from compile_suite.files.secrets import occurring
from compile_suite.isolation.process import Lost
from compile_suite.model import Kind, Mode, Outcome, Result
from compile_suite.model.comparison import Comparison
from compile_suite.model.result import Sample
from compile_suite.modes import AOT, EAGER, INDUCTOR
from compile_suite.sources.script.budget import Budget
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.column import Column
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.script.spool import Record

_MOST_SAID = 240  # characters
_OTHER_DRAWS = "eager cannot be made to draw the random numbers that Inductor drew"
_NOT_AGAIN = (
    "the call does not fail when it is replayed, so the fault needs the script's process or an earlier call, "
    "and the layer cannot be told"
)
_UNLIKE = (
    "cannot tell whether the compiler is at fault: the call differs from eager on its copy, but not when the copy is "
    "compiled, so it reads something that is not copied or that another thread changes, or it came from a stale cache"
)


class _Made(NamedTuple):
    recording: Recording
    stem: Path
    runs: Runs


class Site:
    """Each call is made again in a standing eager process, and held against what the script's own call did.

    Nearly all agree at once. One that does not goes to the engine, which knows rounding from a fault. What it accepts
    is remembered as noise. What it does not is replayed, to find its layer. Every other mode that was asked for makes
    each call in a standing process of its own, and is treated alike.
    """

    def __init__(self, program: ScriptCalls, own: Mode, modes: Sequence[Mode], budget: Budget, checkers: Checkers):
        """``own`` is the mode that stands for the script's own run."""
        self.program, self.budget, self.own, self.device = program, budget, Column(own), ""
        self._others = [Column(mode) for mode in modes if mode not in (own, EAGER)]
        self._eager, self._stand_in = Column(EAGER), Column(own)
        self._checkers, self._effects = checkers, dict[Effect, None]()
        self._agreed: set[tuple[int, ...]] = set()  # the sequences of graphs with which some call has
        self._other_draws: set[tuple[int, ...]] = set()  # and those whose random numbers eager cannot draw
        self._files = contextlib.ExitStack()  # those of the runs for one call
        self._suppressed = ""

    def note(self, record: Record) -> None:
        """Of every call, checked or not."""
        self.device = self.device or record.device
        self._suppressed = self._suppressed or record.suppressed
        for found in record.evidence.breaks:
            found.call = record.number
        self.own.add(record.evidence, record.sequence)
        self.own.note(*record.notes)
        drawn = sorted({*self.program.numpy_draws, *record.evidence.numpy_draws})
        self.program = replace(self.program, numpy_draws=(*drawn,))

    def check(self, record: Record) -> None:
        if not (columns := [column for column in (self.own, *self._others) if not column.red]):
            return
        if record.problem:
            for column in (self._eager, *columns):
                gap = self._unrun(column.mode, Outcome.INVALID, f"call {record.number}: {record.problem}")
                self._settle(column, replace(gap, uncheckable=True))
            return
        with self._files:
            try:
                self._check(record)
            except Lost as lost:  # eager's process, since those of the modes are seen to
                for column in (self._eager, *(column for column in columns if not column.red)):
                    self._settle(column, self._lost(column, lost, f"in the eager reference of call {record.number}, "))

    def check_unfinished(self, record: Record) -> None:
        """The script died or was stopped in this call."""
        if record.copy and not self.own.red and (result := self._replayed(self.own, record)) and result.outcome.fails:
            self._settle(self.own, result)

    def results(self, seen: int, notes: Sequence[str]) -> dict[str, Result]:
        """By mode. There are none if no call was compared."""
        columns = [self._eager, self.own, *self._others]
        if not any(column.red or column.calls for column in columns):
            return {}
        results = {column.mode.name: column.red or self._green(column) for column in columns}
        for column in columns:
            result = results[column.mode.name]
            result.sample = Sample(seen=seen, checked=column.calls + bool(column.red))
            result.leave_unchecked(*notes)
        return results

    def _check(self, record: Record) -> None:
        program, eager = self.program.of([record]), None
        if not self.own.red and (record.raised or record.sequence not in self._other_draws):
            eager = self._check_as_it_ran(record, replace(program, draws_as_inductor=record.draws_as_inductor))
        has_other_draws = record.sequence in self._other_draws
        stand_in = (record.stand_in or _OTHER_DRAWS * has_other_draws) * (not self.own.red)
        columns = [column for column in self._others if not column.red] + [self._stand_in] * bool(stand_in)
        if not eager or (columns and record.draws_as_inductor):
            eager = self._make(EAGER, program, self._eager, None)
        self._eager.count(eager.recording, Comparison())
        self._effects.update(dict.fromkeys(effect._replace(call=0) for effect in eager.recording.effects))
        for column in columns:
            self._check_in(column, record, program, eager)
        if stand_in:
            self.own.note(f"compiled again, in place of the script's own run: calls for which {stand_in}")
            self.own.red = self._stand_in.red
            if has_other_draws and not (record.raised or self.own.red):
                self.own.count(eager.recording, Comparison())

    def _check_as_it_ran(self, record: Record, program: ScriptCalls) -> _Made:
        eager = self._make(EAGER, program, self.own, record.shown)
        if _is_suspect(eager.recording) and not eager.recording.invalid:
            if not record.is_copied_late:  # a copy leaves out a socket, say, and then differs with no call made
                restored = self._make(EAGER, replace(program, only_restores=True), self.own, None)
                lost = restored.runs.unequal_at_first(record.before, restored.stem)
                self.own.leave_out(lost, "a copy does not preserve it")
            eager = self._make(EAGER, replace(program, saves_draws=True), self.own, record.shown)
        self._weigh(self.own, record, program, eager.recording, eager.recording, record.shown)
        return eager

    def _check_in(self, column: Column, record: Record, program: ScriptCalls, eager: _Made) -> None:
        try:
            made = self._make(column.mode, program, column, eager.stem)
        except Lost as lost:
            return self._fail(column, record, self._lost(column, lost))
        column.add(made.recording.evidence, made.recording.sequence)
        self._weigh(column, record, program, eager.recording, made.recording, made.stem)

    def _make(self, mode: Mode, program: ScriptCalls, column: Column, against: Path | None) -> _Made:
        """In the mode's standing process, and under the column's rules."""
        runner = self._checkers.standing(mode)
        runs = Runs(runner, program, program.calls[0].device, self._checkers.timeout)
        self._files.callback(runs.close)
        rules = replace(runs.rules(column.mode), noise=column.noise, unrepeatable=column.left_out)
        details = {"rules": rules, "home": runner.home, "judges_reference": mode is EAGER}
        return _Made(runs.make(mode, stem := runs.new_stem(), against, **details), stem, runs)

    def _weigh(
        self, column: Column, record: Record, program: ScriptCalls, eager: Recording, compared: Recording, shown: Path
    ) -> None:
        comparison = compared.comparison
        is_new = column is self.own and record.sequence not in self._agreed
        custom_ops = record.evidence.custom_ops * is_new  # for opcheck, once for each sequence of graphs
        if _is_suspect(compared) or eager.invalid or (eager.unexpected and not record.raised) or custom_ops:
            with doing(f"looking closer at call {record.number}"):
                cell = program.cell(column.mode, record.device)
                result, varying = self._checkers.engine.judge(cell, program, shown, column.left_out, custom_ops)
            if not (result.outcome.agrees or (record.raised and result.uncheckable and eager.unexpected)):
                return self._fail(column, record, result, eager)
            column.leave_out(varying, "it differs between eager runs")
            column.accept_as_rounding(comparison, result.excuses)
        column.count(eager, comparison)
        self._agreed |= {record.sequence} if column is self.own else set()

    def _fail(self, column: Column, record: Record, seen: Result, eager: Recording | None = None) -> None:
        """A replay gives the layer and a repro script. What was seen stays red even if it does not happen again."""
        self._checkers.progress.say(f"{record.site}: replaying call {record.number}, for {seen.message}"[:_MOST_SAID])
        if again := self._replayed(column, record):
            return self._settle(column, again)
        is_first = column is self.own and record.sequence not in self._agreed and seen.outcome is Outcome.MISMATCH
        red = [difference for difference in seen.differences if difference.red]
        may_be_drawn = all(it.kind in (Kind.VALUE, Kind.STATE, Kind.GRADIENT, Kind.PYTHON_STATE) for it in red)
        if is_first and record.draws_as_inductor and may_be_drawn and not red[0].point.backward:
            return self._other_draws.add(record.sequence)
        is_only_state = red and all(it.path and it.root != "out" and not it.point.backward for it in red)
        if column is self.own and record.has_threads and is_only_state and eager and not any(it.elements for it in red):
            column.leave_out(frozenset(it.path for it in red), "another thread may have changed it")
            return column.count(eager, eager.comparison)
        if is_first:
            seen = replace(seen, outcome=Outcome.INVALID, message=f"{_UNLIKE}: {seen.message}", signature=None)
        elif seen.outcome.fails:
            seen.notes.insert(0, _NOT_AGAIN)
            seen.graphs = seen.graphs or len(column.graphs)
        self._settle(column, seen)

    def _replayed(self, column: Column, record: Record) -> Result | None:
        """The first replay that does not agree: of the call alone, and then after those that compiled something."""
        earlier = [it for it in self.budget.kept() if it.number < record.number and it in self.budget.first]
        builds_kernels = column.mode.builds_kernels or (column.mode.as_written and record.evidence.uses_inductor)
        self._checkers.warm_up(INDUCTOR if builds_kernels else AOT)
        for calls in ([record], *[[*earlier, record]] * bool(earlier)):
            with doing(f"replaying call {record.number}"):
                program = self.program.of(calls)
                result = self._checkers.engine.run(program.cell(column.mode, record.device), program)
            if not result.outcome.agrees:
                return result
        return None

    def _settle(self, column: Column, result: Result) -> None:
        column.red = self._with_secrets(result)
        self._checkers.on_red(result)

    def _green(self, column: Column) -> Result:
        result = self._unrun(column.mode, Outcome.PASS, "")
        column.conclude(result)
        result.notes += (
            [drawn_as_traced(traced)] if (traced := self.program.numpy_draws) and column.mode.compiles else []
        )
        if column is self.own and self._suppressed:
            result.outcome = Outcome.FALLBACK
            result.message = f"suppress_errors sent code back to eager, since the backend raised {self._suppressed}"
        conclude_confined(result, [*self._effects], None, [])
        return self._with_secrets(result)

    def _with_secrets(self, result: Result) -> Result:
        result.secrets = result.secrets | occurring(self.program.secrets(), repr(replace(result, origin={})))
        return result

    def _lost(self, column: Column, lost: Lost, place: str = "") -> Result:
        conclude_lost(result := self._unrun(column.mode, Outcome.PASS, ""), lost, place)
        if place:  # the compiler had no part in it
            result.outcome, result.signature = Outcome.INVALID, None
        return result

    def _unrun(self, mode: Mode, outcome: Outcome, message: str) -> Result:
        return self._checkers.engine.unrun(self.program.cell(mode, self.device), outcome, message)


def _is_suspect(recording: Recording) -> bool:
    comparison = recording.comparison
    return bool(recording.invalid or comparison.unsettled or any(found.red for found in comparison.differences))
