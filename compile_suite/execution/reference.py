"""What eager does with a program. It is found out once, and every mode is held against it. No torch."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

from compile_suite.execution.activity import doing
from compile_suite.execution.float64 import Float64Rule
from compile_suite.execution.jobs import Recording
from compile_suite.execution.runs import Runs
from compile_suite.isolation.process import Lost
from compile_suite.model import Difference, Kind, Mode
from compile_suite.model.comparison import NOTHING, Comparison
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.model.point import Point
from compile_suite.model.traits import Traits
from compile_suite.modes import EAGER

REPEAT = replace(EAGER, name="eager again")
POISONED = Mode(REPEAT.name, "compile_suite.comparison.poison:Poisoned", compiles=False)
_UNPOISONED = replace(POISONED, arguments=(False,))
_LEFT_IN_FLOAT64 = 1e-6  # at most, of a gap that rounding makes in float32


class Reference:
    """Making one makes its runs. Those that only some modes need are made when one first does."""

    def __init__(self, runs: Runs) -> None:
        self.runs, self.recording = runs, Recording()
        try:
            self._make()
            while impossible := self._impossible_extras():
                runs.dropped |= impossible
                runs.close()
                self._make()
        except BaseException:
            runs.close()
            raise

    def _make(self) -> None:
        self.stem, self.float64 = self.runs.new_stem(), Float64Rule(self.runs)
        self.lost: Lost | None = None
        self.unrepeatable: Difference | None = None  # how a second eager run differs
        self.poisoned = False  # whether that is for uninitialised memory
        self.unchecked: list[str] = []
        self._opchecked: dict[tuple[str, ...], Traits] = {}
        try:
            with doing("the eager reference"):
                self.recording = eager = self.runs.make(EAGER, self.stem)
            # In the client's own process, a breakpoint should be met once.
            if self.runs.runner.isolates and not (eager.skip or eager.invalid or eager.failed_extras):
                with doing("repeating eager"):
                    self._repeat()
        except Lost as lost:
            self.lost = lost

    def opchecked(self, operators: tuple[str, ...]) -> Traits:
        """What ``torch.library.opcheck`` says of these custom operators, and of those in a backward."""
        if operators not in self._opchecked:
            mode = Mode(
                "opcheck", "compile_suite.comparison.registrations:Opchecking", arguments=(operators,), compiles=False
            )
            try:
                with doing("checking custom operators"):
                    traits = self.runs.make(mode, self.runs.new_stem(), keeping=NOTHING).traits
            except Lost as lost:
                traits = Traits(not_opchecked={f"not checked: how {', '.join(operators)} is registered, since {lost}"})
            self._opchecked[operators] = traits
        return self._opchecked[operators]

    def _impossible_extras(self) -> dict[str, str]:
        eager, program = self.recording, self.runs.program
        if not (program.has_extras or program.variation.every_backward) or ALL_EXTRAS in self.runs.dropped:
            return {}
        if self.lost:
            return {ALL_EXTRAS: f"with them, {self.lost}"}
        if self.unrepeatable and self.unrepeatable.call in eager.extras:
            return {Point(call=self.unrepeatable.call).label: "eager does not repeat it"}
        return {label: f"eager raises {error}" for label, error in eager.failed_extras.items()}

    def _repeat(self) -> None:
        """Find out whether eager repeats itself, up to rounding, and reads no uninitialised memory.

        One run with ``torch.empty`` filled usually shows both. But it is made under a dispatch mode, which can change
        or break the program. So where it differs, a plain run answers the first question, and a control the second.
        """
        runs, filled_stem = self.runs, self.runs.new_stem()
        try:
            if not (filled := runs.make(POISONED, filled_stem, self.stem).comparison).red:
                return runs.discard(filled_stem)
        except Lost as lost:
            filled = Comparison()
            self.unchecked.append(f"not checked for reads of uninitialised memory: {lost}")
        plain = runs.make(REPEAT, stem := runs.new_stem(), self.stem).comparison
        self.unrepeatable, self.poisoned = self._beyond_rounding(stem, plain), filled.poisoned
        if filled.red and not self.unrepeatable:
            control = runs.make(_UNPOISONED, runs.new_stem(), filled_stem).comparison
            varying = {found.path for found in plain.red}
            caused = [found for found in control.red if filled.poisoned or found.path not in varying]
            runs.incidental |= {found.path for found in caused if found.root == "captured"}
            first = next((found for found in caused if found.root != "captured"), None)
            # A kernel that adds in any order may leave the tolerance in one run, and not in the next.
            if first and (filled.poisoned or self._beyond_rounding(filled_stem, filled)):
                self.unrepeatable, self.poisoned = first, True
        runs.discard(filled_stem, stem)

    def _beyond_rounding(self, stem: Path, comparison: Comparison) -> Difference | None:
        """The first difference between two eager runs that the order of additions does not explain."""
        rounds = bool(comparison.unsettled and comparison.red) and self._repeats_in_float64(comparison)
        while True:
            if rounds:
                comparison = self.float64.judge(REPEAT, stem, self.stem, comparison)
            else:
                comparison = self.runs.compare(REPEAT, stem, self.stem)
            if not self._leave_out_captured(comparison):
                return next(iter(comparison.red), None)

    def _repeats_in_float64(self, comparison: Comparison) -> bool:
        """There the order hardly matters, and an unseeded input still does. The rule would take it for noise."""
        once, again = self.float64.exact_twice(comparison.unsettled)
        # What cancels to noise, as the gradient of a bias before a batch norm, has no size to scale the tolerance by.
        atol = _LEFT_IN_FLOAT64 * max(it.gap if it.gap and math.isfinite(it.gap) else 0 for it in comparison.red)
        while self._leave_out_captured(exact := self.runs.compare(REPEAT, again, once, least_atol=atol)):
            pass
        self.runs.discard(again)
        return all(self.float64.has_narrow_backward and found.kind is Kind.GRADIENT for found in exact.red)

    def _leave_out_captured(self, comparison: Comparison) -> bool:
        more = {found.path for found in comparison.red if found.root == "captured"} - self.runs.incidental
        self.runs.incidental |= more
        return bool(more)
