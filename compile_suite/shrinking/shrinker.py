"""From a failure to its line, its script and a way round it: the stages, and their shares of the time. No torch."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_turn
from compile_suite.execution.runner import Runner
from compile_suite.files.generated import write_generated
from compile_suite.isolation.patience import Abandoned, until
from compile_suite.model import Cell, Result
from compile_suite.model.outcome import ONLY_IF_STRICT
from compile_suite.model.shrunk import Line, Operator, Shrunk
from compile_suite.modes import mode_named
from compile_suite.reporting.shrunk import place
from compile_suite.reporting.text import plural
from compile_suite.scripts.confirming import Confirming
from compile_suite.scripts.draft import REMARKS, draft
from compile_suite.scripts.writing import Script, script_path
from compile_suite.shrinking.facts import Facts
from compile_suite.shrinking.listing import Listing, Step
from compile_suite.shrinking.reducer import Reducer
from compile_suite.shrinking.script import remove_script, write_script
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial, Trials
from compile_suite.shrinking.whole import Whole
from compile_suite.sources import origin_of, source_of

_REDUCING = 0.7  # of the time; the rest is for running the script and for the way round
_INDIRECT = "no graph fails alone as the program does; this one leads to that failure"
_ANOTHER_FAULT = "the program fails alike with this function not compiled, so the fault is in other places too"


@dataclass(frozen=True)
class Bench:
    """What all the failures of one command share."""

    launcher: Launcher
    runner: Runner
    engine: Engine  # it ran the failure last, so it has its reference
    workers: int
    folder: Path
    bisects: bool
    progress: Callable[[str], None]


class Shrinker:
    """``shrunk`` holds the best result so far, and has it on disk, however ``run`` ends."""

    def __init__(self, bench: Bench, program: Program, failure: Result, seconds: float) -> None:
        self.shrunk = Shrunk(finished=False)
        self._bench, self._failure, self._origin = bench, failure, origin_of(failure)
        self._is_private, self._confined = source_of(failure).is_the_users(self._origin), program.confined
        self._variation = program.variation
        self._started, self._seconds = time.monotonic(), seconds
        cell = replace(Cell(**{name: getattr(failure, name) for name in Cell.__dataclass_fields__}), origin={})
        self._whole = Whole(bench.engine, bench.runner, program, cell, failure)
        self._trials = Trials(bench.runner, program, cell, self._origin.timeout, bench.workers)
        self._reducer: Reducer | None = None
        self._script = script_path(failure, bench.folder)
        self._output = ""  # of the script
        self._cut_short: list[str] = []

    def run(self) -> None:
        try:
            self._search()
            self.shrunk.finished = not self._cut_short
            self.shrunk.notes += [f"the time ran out during {stage}; --minutes gives more" for stage in self._cut_short]
        except KeyboardInterrupt:
            self.shrunk.notes.append("it was interrupted, and this is the best result so far")
            raise
        finally:
            if self._reducer:
                self._write(self._reducer)
            self._trials.close()
            self.shrunk.candidates = self._trials.count + self._whole.count
            self.shrunk.seconds = round(time.monotonic() - self._started, 1)

    @contextlib.contextmanager
    def _stage(self, name: str, share: float = 1) -> Iterator[None]:
        try:
            with until(lambda: time.monotonic() > self._started + share * self._seconds):
                yield
        except Abandoned:
            self._cut_short.append(name)

    def _search(self) -> None:
        """A model repeats a few functions many times, so one run of each is tried first, and that is usually enough.

        But a function may hold a second bug, which never reaches the failure. Unless the failure goes when that
        function is not compiled, the search begins again from whole graphs.
        """
        symptom, graphs = Symptom.of(self._failure), list[Listing]()
        with self._stage("the search", _REDUCING):
            graphs = self._graphs(symptom)
            parts = [(graph, part) for graph in self._of_failing_call(graphs) for part in graph.functions()]
            self._bench.progress(f"trying {plural(len(parts), 'function')} alone")
            self._reduce(self._trials.first_of(parts, symptom))
        is_cause = False
        if self._reducer:
            is_cause = self._finish_in_graph(self._reducer, tentative=not symptom.raised_in)
        if is_cause or self._cut_short:
            return
        tentative, others = self._reducer, list[Trial]()

        def keep(trial: Trial) -> bool:
            others.extend([trial] if trial.result.differences else [])
            return bool(trial.result.differences)

        with self._stage("the search", _REDUCING):
            self._bench.progress(f"trying {plural(len(graphs), 'whole graph')}")
            self._reduce(
                self._trials.first_of(zip(graphs, graphs, strict=True), symptom, keep) or self._cause_among(others)
            )
        if self._reducer is tentative and not self._cut_short:  # what was found is some other failure
            self._forget()
        if self._reducer:
            is_indirect = self._reducer.best.symptom != symptom
            if self._finish_in_graph(self._reducer, tentative=is_indirect):
                self.shrunk.notes += [_INDIRECT] * is_indirect
                return
            self._forget()
        if not self._cut_short:
            with self._stage("the search"):
                self._narrow()

    def _graphs(self, symptom: Symptom) -> list[Listing]:
        self._bench.progress("recording the graphs")
        backward = symptom.needs_backward and not self._variation.every_backward  # which makes its own
        graphs = [replace(_without_shared_modules(it), backward=backward) for it in self._whole.graphs()]
        self.shrunk.operators_before = sum(len(graph.steps) for graph in self._of_failing_call(graphs))
        return graphs

    def _of_failing_call(self, graphs: list[Listing]) -> list[Listing]:
        return [graph for graph in graphs if graph.calls[-1].number == self._failure.call] or graphs

    def _reduce(self, start: Trial | None) -> None:
        def progress(trial: Trial) -> None:
            listing = trial.listing
            sizes = f"{plural(len(listing.steps), 'operator')}, {plural(len(listing.calls), 'call')}"
            self._bench.progress(f"{sizes}, {plural(trial.prepared.elements, 'element')} of input")

        if start:
            progress(start)
            self._forget()
            self._reducer = Reducer(self._trials, start, progress)
            self._reducer.run()

    def _forget(self) -> None:
        self._reducer, self._output = None, ""
        kept = {name: getattr(self.shrunk, name) for name in ("operators_before", "notes", "finished")}
        vars(self.shrunk).update(vars(Shrunk(**kept)))
        remove_script(self._script)

    def _cause_among(self, trials: list[Trial]) -> Trial | None:
        """A graph may differ in another way, such as a zero's sign, which only the code after it makes the failure.

        It counts as the cause only if the failure goes when that graph's function is not compiled.
        """
        for trial in trials:
            first = trial.result.differences[0]
            symptom = Symptom.of(trial.result, first)
            parts = self._whole.parts_around(trial.listing.steps[-1].stack[-1:])[:1]
            may_lead = (first.red or first.kind in ONLY_IF_STRICT) and not first.error_type
            cures = may_lead and parts and self._whole.cured_by(parts[0])
            if cures and (found := self._trials.first_of([(trial.listing, trial.listing)], symptom)):
                return found
        return None

    def _finish_in_graph(self, reducer: Reducer, tentative: bool) -> bool:
        """Says whether the result stands."""
        script = self._write(reducer)
        found = f"the line is {place(self.shrunk.line)}; " if self.shrunk.line else ""
        self._bench.progress(f"{found}running the script, and trying a way round")
        step = reducer.suspect[0] if reducer.suspect else None
        jobs: list[Callable[[], bool | None]] = [
            lambda: self._confirm(reducer.best, script),
            lambda: self._try_way_round(step, tentative),
        ]
        _, stands = in_turn(jobs, workers=2)
        return bool(stands)

    def _try_way_round(self, step: Step | None, tentative: bool) -> bool:
        stands, whole = True, self._whole
        with self._stage("the search for a way round"):
            parts = whole.parts_around(step.stack, step.modules) if step else []
            if not self.shrunk.module:  # a graph does not know the module whose frame it is
                self.shrunk.module = whole.module_running(parts)
            is_needed = not (step and parts and whole.can_disable) or whole.needs_function_of(step)
            if stands := is_needed or not tentative:
                self.shrunk.notes += [] if is_needed else [_ANOTHER_FAULT]
                self._offer(whole.way_round(parts))
        return stands

    def _confirm(self, best: Trial, script: Script) -> None:
        signature, timeout = best.symptom.signature, self._origin.timeout
        confirming = Confirming(self._bench.launcher, self._script, script, signature, timeout, self._confined)
        with self._stage("the run of the script"):
            self.shrunk.confirmed, self._output = confirming.shows_failure(), confirming.output
            if self._bench.bisects and self.shrunk.confirmed and mode_named(best.result.mode).can_be_bisected:
                self.shrunk.culprit = confirming.culprit()

    def _narrow(self) -> None:
        shrunk, whole = self.shrunk, self._whole
        self._bench.progress("no graph fails alone; dropping calls")
        shrunk.notes.append("no graph fails alone, so there is no script; repro writes one of the whole program")
        shrunk.calls = whole.fewest_calls()
        lines, reason = whole.lines_outside_graphs()
        self._point_to(lines, reason)
        self._bench.progress("looking for the innermost function")
        around = [part for part in whole.parts_around(lines)[:1] if whole.cured_by(part)]
        if part := next(iter(around), None) or whole.innermost_part():
            shrunk.module = whole.module_running([part])
            if part.definition and not part.holds_any(lines):
                shrunk.notes += [f"it first shows at {place(line)}: {line.text}" for line in lines[:1]]
                self._point_to([part.definition], "it is the innermost function that must be compiled for the failure")
        if not (shrunk.line or shrunk.module):
            shrunk.notes.append("cannot tell which line or module is at fault")
        self._offer(whole.way_round([part] if part else []))

    def _offer(self, way_round: str) -> None:
        self.shrunk.way_round = way_round
        if not way_round:
            self.shrunk.notes.append("no way round was found, short of not compiling it")

    def _point_to(self, lines: Sequence[Line], reason: str) -> None:
        self.shrunk.line, self.shrunk.callers, self.shrunk.reason = next(iter(lines), None), [*lines[1:]], reason

    def _write(self, reducer: Reducer) -> Script:
        best, shrunk = reducer.best, self.shrunk
        shrunk.operators = [Operator(name=step.operator, line=step.line) for step in best.listing.steps]
        shrunk.calls = [*dict.fromkeys(call.number for call in best.listing.calls)]
        shrunk.message = str(best.difference or best.result.message)
        if reducer.suspect:
            step, reason = reducer.suspect
            self._point_to(step.stack, reason)
            shrunk.module = next(iter(step.modules), shrunk.module)
        shrunk.script, shrunk.carries_data = str(self._script), self._is_private and bool(best.prepared.elements)
        script = write_script(self._script, best, self._origin, carries_data=shrunk.carries_data)
        facts = Facts.of(self._failure, self._origin)
        replace(facts, confirmed=shrunk.confirmed, carries_data=shrunk.carries_data).write_beside(self._script)
        source = "\n".join(best.listing.function()) if shrunk.carries_data else script.text  # without its inputs
        result = replace(best.result, message=shrunk.message, differences=[], xfail=self._failure.xfail)
        result.secrets = self._failure.secrets | result.secrets
        remark = REMARKS[shrunk.confirmed]
        text = draft(result, "", self._script, remark, self._output, shrunk.culprit, source, shrunk.carries_data)
        write_generated(self._script.with_suffix(".md"), text)
        return script


def _without_shared_modules(graph: Listing) -> Listing:
    """A graph that runs several times in a call may serve several modules, and knows only the one that it traced."""
    if len({call.number for call in graph.calls}) == len(graph.calls):
        return graph
    return replace(graph, steps=tuple(replace(step, modules=()) for step in graph.steps))
