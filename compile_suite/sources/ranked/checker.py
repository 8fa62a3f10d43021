"""Holds each event of each rank against its twin's, while the script runs. No torch."""

from __future__ import annotations

import contextlib
import shutil
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from compile_suite.execution.activity import doing
from compile_suite.execution.jobs import Recording
from compile_suite.execution.merging import is_of_a_peer
from compile_suite.execution.runs import Runs, judge_traces
from compile_suite.isolation.messages import request
from compile_suite.isolation.patience import check_patience
from compile_suite.model import Kind, Mode, Outcome, Result
from compile_suite.model.comparison import Comparison
from compile_suite.model.point import Backward
from compile_suite.model.rank import ranks_in
from compile_suite.modes import AOT, EAGER, INDUCTOR, OWN
from compile_suite.sources.ranked import traces
from compile_suite.sources.ranked.journal import PAUSE, Answer, Event, Journal
from compile_suite.sources.ranked.program import ScriptOnRanks
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.column import Column

_KEPT_STEPS, _LONGEST_STEP = 2, 512  # the second is in events
_MEASURED = 5  # the gaps of the first calls are measured, and then those of one in so many
_PATIENCE = 5  # seconds for another rank to come to the same event
_MOST_SAID = 240  # characters
_DRAWN = (Kind.VALUE, Kind.STATE, Kind.GRADIENT)
_OTHER_DRAWS = (
    "compiled again, in place of the script's own run: the first step with each sequence of graphs for which eager "
    "cannot be made to draw the numbers that Inductor drew; later such steps are not compared"
)
_NOT_AGAIN = "it does not fail when it is replayed, so it needs an earlier call, and the layer cannot be told"
_UNLIKE = (
    "cannot tell whether the compiler is at fault: the call differs from its eager twin, but not when that is "
    "compiled, so the script may depend on something that the twin lacks, such as the clock or an unseeded generator"
)


class Checker:
    """Nearly all events agree at once. One that does not goes to the engine, which runs the script again up to it.

    What the engine accepts as rounding is remembered as noise. What it does not is replayed, to find its layer.
    """

    def __init__(self, program: ScriptOnRanks, journal: Journal, checkers: Checkers, is_own: bool) -> None:
        self.program, self.journal, self._checkers = program, journal, checkers
        self.column, self.device = Column(OWN if is_own else INDUCTOR, "the ranks' calls and backward passes"), "cpu"
        self.sites: dict[str, bool] = {}  # whether each has run a graph
        self.calls, self.backwards = Counter[int](), Counter[int]()  # by rank, those that were compared
        self.suppressed, self.last_active, self.is_busy = "", time.monotonic(), False
        self.held: list[list[Event]] = [[] for _ in range(program.options.ranks)]  # whose files are still there
        self.cut_off: list[Event] = []  # those in which the script or its twin lost another rank
        self._agreed: set[tuple[int, ...]] = set()  # the sequences of graphs with which some step has
        self._other_draws: set[tuple[int, ...]] = set()
        self._next = [1] * program.options.ranks

    def advance(self) -> bool:
        """Check what is ready, and say whether there was anything."""
        has_advanced = False
        for rank, number in enumerate(self._next):
            event = None if self.column.red else self.journal.event(rank, number)
            if event and event.has_ended and (answer := self.journal.answer(event)):
                self.note(event)
                self.is_busy = True
                with self._checkers.progress.following(self.program.scenario):
                    self._check(event, answer)
                self._next[rank], has_advanced = number + 1, True
                self.last_active, self.is_busy = time.monotonic(), False
                self.journal.mark(f"checked-{rank}", number)
                self._forget(rank)
        return has_advanced

    def unchecked(self) -> list[Event]:
        """The first event of each rank that has one left."""
        return [*filter(None, (self.journal.event(rank, number) for rank, number in enumerate(self._next)))]

    def note(self, event: Event) -> None:
        self.held[event.rank].append(event)
        self.sites[event.site] = self.sites.get(event.site, False) or bool(event.sequence)
        self.suppressed = self.suppressed or event.suppressed
        self.device = event.device if self.device == "cpu" else self.device
        self.column.mode = OWN if event.names_backend else self.column.mode
        for found in event.evidence.breaks:
            found.call = event.point.call
        self.column.add(event.evidence, event.sequence)

    def kept(self) -> ScriptOnRanks:
        """With the first steps, for the other modes."""
        return self._with([self._first_steps(rank) for rank in range(len(self.held))])

    def replayed(self, event: Event) -> Result | None:
        """The result of its step in the mode, unless that agrees. ``event`` need not have ended."""
        mode = self.column.mode
        self._checkers.warm_up(INDUCTOR if mode.builds_kernels or event.evidence.uses_inductor else AOT)
        program = self._with(self._windows(event, whole_step=True))
        with doing(f"replaying {event.point.label}"):
            result = self._checkers.engine.run(program.cell(mode, event.device), program)
        return None if result.outcome.agrees else self._about(event, result)

    def settle(self, result: Result) -> None:
        self.column.red = result
        self.journal.mark("closed")
        self._checkers.on_red(result)

    def unrun(self, mode: Mode, outcome: Outcome, message: str) -> Result:
        return self._checkers.engine.unrun(self.program.cell(mode, self.device), outcome, message)

    def _check(self, event: Event, answer: Answer) -> None:
        if answer.problem:
            message = f"eager cannot follow rank {event.rank}, which may depend on the clock or on unseeded data: "
            message += answer.problem
            return self.settle(replace(self.unrun(self.column.mode, Outcome.INVALID, message), uncheckable=True))
        if self._step_of(event) & self._other_draws and not event.raised:
            return None
        self.column.leave_out(answer.unlike, "it is not the same in the eager twin before the call")
        comparison = self._compared(event)
        if is_of_a_peer(event.raised) or any(is_of_a_peer(it.detail) for it in comparison.red):
            return self.cut_off.append(event)  # the rank that left should say why
        if (comparison.unsettled or comparison.red) and not self._is_rounding(event, comparison):
            return None
        self.column.count(Recording(), comparison)
        self.column.note_tolerated(comparison)
        if not event.raised and event.point.backward is not Backward.AGAIN:
            (self.backwards if event.point.backward else self.calls)[event.rank] += 1
            self._agreed |= self._step_of(event)

    def _compared(self, event: Event) -> Comparison:
        runner = self._checkers.standing(EAGER)
        alone = replace(self.program, options=replace(self.program.options, ranks=0), libraries=())
        measures = event.point.call <= _MEASURED or event.point.call % _MEASURED == 0
        rules = Runs(runner, alone, event.device, 0).rules(self.column.mode)
        rules = replace(rules, noise=self.column.known_gaps, unrepeatable=self.column.left_out, measures_all=measures)
        question = request(judge_traces, event.in_eager, event.shown, rules, None)
        return runner.ask(alone, question, event.folder / "compared", self._checkers.timeout)

    def _is_rounding(self, event: Event, comparison: Comparison) -> bool:
        """Otherwise the cell is settled, or the step is set aside for its random numbers."""
        windows = [[it for it in events if it.has_ended] for events in self._windows(event)]
        draws = any(it.draws_as_inductor for events in windows for it in events)
        if not event.evidence.uses_inductor:  # it is quick, and a replay can then use the same float64 runs
            self._checkers.warm_up(AOT)
        program, engine = replace(self._with(windows), draws_as_inductor=draws), self._checkers.engine
        with doing(f"looking closer at {event.point.label}, for which the script runs again"):
            shown = self._checkers.launcher.new_stem()
            for rank, events in zip(ranks_in(shown.parent, len(windows)), windows, strict=True):
                engine.ask(program, request(traces.join, [it.shown for it in events], rank.stem_like(shown)))
            seen, _ = engine.judge(program.cell(self.column.mode, event.device), program, shown, frozenset(), [])
        if windows[event.rank] and (seen.outcome.agrees or (seen.uncheckable and event.raised and not comparison.red)):
            self.column.accept_as_rounding(comparison, seen.excuses)
            return True
        self._fail(event, comparison, self._about(event, seen))
        return False

    def _fail(self, event: Event, comparison: Comparison, seen: Result) -> None:
        self._checkers.progress.say(f"{event.site}: replaying {event.point.label}, for {seen.message}"[:_MOST_SAID])
        if again := self.replayed(event):
            if again.outcome is Outcome.INVALID and comparison.red:
                again.message += f"; it is run again since it differs on rank {event.rank}: {comparison.red[0]}"
            return self.settle(again)
        step = [it for it in self.held[event.rank] if it.number >= event.first_of_step]
        is_first = not self._step_of(event) <= self._agreed or event.first_of_step == 1
        if is_first and any(it.draws_as_inductor for it in step) and {it.kind for it in seen.faults} <= {*_DRAWN}:
            self._other_draws |= {it.sequence for it in step if it.draws_as_inductor}
            self.calls[event.rank] += not event.point.backward
            return self.column.note(_OTHER_DRAWS)
        if is_first and seen.outcome is Outcome.MISMATCH:
            seen = replace(seen, outcome=Outcome.INVALID, message=f"{_UNLIKE}: {seen.message}", signature=None)
        elif seen.outcome.fails:
            seen.notes.insert(0, _NOT_AGAIN)
        seen.graphs = seen.graphs or len(self.column.graphs)
        self.settle(seen)

    def _about(self, event: Event, result: Result) -> Result:
        result.notes.insert(0, f"call {event.point.call} is of {event.site}")
        return result

    def _windows(self, event: Event, whole_step: bool = False) -> list[list[Event]]:
        """For each rank, the events that go with this one. A rank that is doing something else has none."""
        first = event.first_of_step if event.point.backward or whole_step else event.number
        first = max(first, event.number - _LONGEST_STEP)

        def window(rank: int) -> list[Event]:
            deadline = time.monotonic() + _PATIENCE
            while not ((peer := self.journal.event(rank, event.number)) and peer.has_ended):
                check_patience()
                if self.journal.marked("over") or time.monotonic() > deadline:
                    break
                time.sleep(PAUSE)
            events = [self.journal.event(rank, number) for number in range(first, event.number + 1)]
            return [*filter(None, events)] if peer and peer.title == event.title and all(events) else []

        return [*map(window, range(len(self.held)))]

    def _with(self, windows: Sequence[Sequence[Event]]) -> ScriptOnRanks:
        return replace(self.program, events=(*map(tuple, windows),), incidental=self.column.left_out)

    def _step_of(self, event: Event) -> set[tuple[int, ...]]:
        """The sequences of graphs that its step has run so far."""
        held = self.held[event.rank]
        return {it.sequence for it in held if it.number >= event.first_of_step and not it.point.backward}

    def _first_steps(self, rank: int) -> list[Event]:
        firsts = sorted({it.first_of_step for it in self.held[rank]})[:_KEPT_STEPS]
        events = [it for it in self.held[rank] if it.first_of_step in firsts]
        return [it for number, it in enumerate(events, 1) if it.number == number <= _LONGEST_STEP]

    def _forget(self, rank: int) -> None:
        """All but the first steps and the last two, of which another rank's check may need the earlier."""
        held = self.held[rank]
        oldest = max(sorted({it.first_of_step for it in held})[-2:][0], held[-1].number - _LONGEST_STEP)
        kept = self._first_steps(rank)
        for event in [it for it in held if it.number < oldest and it not in kept]:
            held.remove(event)
            shutil.rmtree(event.folder, ignore_errors=True)
        for file in self.journal.shelf.iterdir():
            with contextlib.suppress(OSError):
                if file.stat().st_nlink == 1:
                    file.unlink()
