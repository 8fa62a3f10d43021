"""The eager runs that all modes of one program share. No torch."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compile_suite.execution import jobs
from compile_suite.execution.activity import doing
from compile_suite.execution.jobs import Job, Program, Recording
from compile_suite.execution.runner import Runner
from compile_suite.execution.shadow_runs import ShadowRuns
from compile_suite.execution.support import POISONED, REPEAT, UNPOISONED, float64
from compile_suite.files.room import check_room, refusing_full_disk
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Difference, Mode, Place
from compile_suite.model.comparison import Comparison, Rules
from compile_suite.model.keeping import MIB, Arrays, Keeping, depth_of, first_portion
from compile_suite.model.options import parse_gib
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.modes import EAGER

NOTHING = Keeping(only=frozenset())  # for a run whose numbers nobody reads

_LEAST_PORTION = 16 * MIB
_PORTIONS_AT_ONCE = 7
_FLOAT64_RUNS = 4  # one exact, and three with simulated rounding
_PROBE_PAIRS = (2, 4, 8)  # how many there are after each round


class Reference:
    """With a ``draw_seed``, each call draws from a generator of its own, in these runs and in those held to them."""

    def __init__(
        self, runner: Runner, program: Program, device: str, timeout: float, draw_seed: int | None = None
    ) -> None:
        self.program, self.device, self.timeout, self.draw_seed = program, device, timeout, draw_seed
        self.recording = Recording()
        self.lost: Lost | None = None
        self.unrepeatable: Difference | None = None  # how a second eager run differs
        self.poisoned = False  # whether that is for uninitialised memory
        self.incidental: frozenset[str] = frozenset()  # captured variables that differ from run to run
        self.dropped: dict[str, str] = {}  # the extra steps that eager cannot make, and why
        self.unchecked: list[str] = []
        self.draws: Path | None = None  # the trace that says what is left out for depending on random numbers
        self._runner, self._surroundings = runner, runner.surroundings()
        self._stems: list[Path] = []
        self._float64, self._probes = ShadowRuns(self._sample), ShadowRuns(self._probe)
        self._arrays: Arrays | None = None  # if set, all that its runs are made for
        self._repeats_wholly = False  # whether the second eager run was compared in all its numbers
        self._narrow = False
        self._coarse: set[str] = set()
        self.stem = self.new_stem()

    def serves(self, program: Program, device: str) -> bool:
        now = self._runner.surroundings()
        same_place = (now and now.lasting()) == (self._surroundings and self._surroundings.lasting())
        return (self.program, self.device) == (program, device) and same_place

    def sibling(self, draw_seed: int | None) -> Reference:
        return Reference(self._runner, self.program, self.device, self.timeout, draw_seed)

    def for_portion(self, arrays: Arrays) -> Reference:
        """A reference whose runs keep these arrays alone, and end after the last. Raises ``Lost``."""
        part = self.sibling(self.draw_seed)
        part.dropped, part.incidental, part.draws, part._arrays = self.dropped, self.incidental, self.draws, arrays
        self._stems.append(part.stem)  # in case the run is lost
        with doing("the eager reference"):
            part.recording = replace(part.run(EAGER, part.stem), portion=self.recording.portion)
        part.recording.invalid = part.recording.invalid or _why_incomplete(part.recording)
        if not (self._repeats_wholly or part.recording.invalid):
            part._repeat()
            self.unchecked += [note for note in part.unchecked if note not in self.unchecked]
        return part

    def make(self) -> None:
        while True:
            try:
                with doing("the eager reference"):
                    self.recording = self.run(EAGER, self.stem)
                # In the client's own process, a breakpoint should be met once.
                stopped = self.recording.skip or self.recording.invalid or self.recording.failed_extras
                if self._runner.isolates and not stopped:
                    self._repeat()
            except Lost as lost:
                self.lost = lost
            if not (impossible := self._impossible_extras()):
                return
            self.dropped |= impossible
            self.close()
            self.stem, self.lost, self.unrepeatable, self.unchecked = self.new_stem(), None, None, []

    def run(
        self,
        mode: Mode,
        stem: Path,
        against: Path | None = None,
        draw_seed: int | None = None,
        graph_caches: Path | None = None,
        hasty: bool = False,
        depth: int | None = None,
        keeping: Keeping | None = None,
    ) -> Recording:
        """Run the program in a mode, and compare it with an earlier run if one is given."""
        if self._arrays:
            depth, keeping = depth or depth_of(self._arrays), keeping or Keeping(frozenset(self._arrays))
        elif self.program.compares_in_portions and not (keeping or against):
            keeping = Keeping(portion=_least_portion())
        job = Job(
            self.program,
            mode,
            self.device,
            stem,
            self._runner.cache,
            self._runner.surroundings(),
            against,
            self._rules(mode),
            frozenset(self.dropped),
            self.draw_seed if draw_seed is None else draw_seed,
            graph_caches,
            hasty and not self.draws,
            depth,
            keeping or Keeping(),
        )
        return self._ask(request(jobs.record, job), stem)

    def judged_by_float64(self, mode: Mode, stem: Path, first: Comparison, depth: int | None = None) -> Comparison:
        """The comparison once rounding has had its say. Further runs are made only while they might help.

        For a run that stopped after ``depth`` observations, they go no further.
        """
        comparison, is_large = first, bool(self._arrays or first.left)
        depth = depth_of(first.rounded) if is_large else depth
        portion = self.recording.portion
        spare = 0 if is_large else min(portion or _LEAST_PORTION, _LEAST_PORTION) // 8  # to serve the other modes too
        try:
            runs = self._float64.first(_FLOAT64_RUNS, first.rounded, depth, spare)
            comparison = self._judge(mode, stem, runs)
            probed = comparison.unexplained
            probed = first_portion(probed, portion / 8) if is_large and portion else probed
            unprobed = frozenset(comparison.unexplained.keys() - probed)
            for pairs in _PROBE_PAIRS:
                if comparison.may_be_steps:
                    probes = self._probes.first(2 * pairs, probed, depth, spare)
                    comparison = self._judge(mode, stem, runs, probes, unprobed=unprobed)
        except Lost as lost:
            return replace(comparison, notes=[*comparison.notes, f"the float64 rule could not be applied: {lost}"])
        finally:
            if is_large:
                self._discard_shadow_runs()
        comparison.notes += [f"{fact} here, and the float64 rule allows for that" for fact in sorted(self._coarse)]
        return comparison

    def new_stem(self) -> Path:
        self._stems.append(self._runner.new_stem())
        return self._stems[-1]

    def close(self) -> None:
        self._discard_shadow_runs()
        self._discard_stems()

    def _discard_shadow_runs(self) -> None:
        self._float64.discard()
        self._probes.discard()

    def _discard_stems(self, kept: int = 0) -> None:
        while len(self._stems) > kept:
            shutil.rmtree(self._stems.pop().parent, ignore_errors=True)

    def _impossible_extras(self) -> dict[str, str]:
        eager = self.recording
        if not (self.program.has_extras or self.program.variation == "backward") or ALL_EXTRAS in self.dropped:
            return {}
        if self.lost:
            return {ALL_EXTRAS: f"with them, {self.lost}"}
        if self.unrepeatable and self.unrepeatable.call in eager.extras:
            return {f"call {self.unrepeatable.call}": "eager does not repeat it"}
        return {label: f"eager raises {error}" for label, error in eager.failed_extras.items()}

    def _repeat(self) -> None:
        kept = len(self._stems)
        try:
            with doing("repeating eager"):
                self._compare_repeats()
        finally:
            self._discard_stems(kept)

    def _compare_repeats(self) -> None:
        """Find out whether eager repeats itself, up to rounding, and reads no uninitialised memory.

        One run with ``torch.empty`` filled usually shows both. But it is made under a dispatch mode, which can change
        or break the program. So where it differs, a plain run answers the first question, and a control the second.
        """
        filled_stem = self.new_stem()
        try:
            filled = self.run(POISONED, filled_stem, self.stem).comparison
            if not filled.red:
                self._repeats_wholly = not filled.left
                return
        except Lost as lost:
            filled = Comparison()
            self.unchecked.append(f"not checked for reads of uninitialised memory: {lost}")
        stem = self.new_stem()
        plain = self.run(REPEAT, stem, self.stem).comparison
        self.unrepeatable, self.poisoned = self._beyond_rounding(stem, plain), filled.poisoned
        if filled.red and not self.unrepeatable:
            control = self.run(UNPOISONED, self.new_stem(), filled_stem).comparison
            varying = {found.path for found in plain.red}
            caused = [found for found in control.red if filled.poisoned or found.path not in varying]
            self.incidental |= {found.path for found in caused if found.root == "captured"}
            self.unrepeatable, self.poisoned = next((found for found in caused if found.root != "captured"), None), True

    def _beyond_rounding(self, stem: Path, comparison: Comparison) -> Difference | None:
        """The first difference between two eager runs that the order of additions does not explain."""
        rounds = bool(comparison.rounded and comparison.red)
        if rounds:
            # In float64 the order hardly matters, and an unseeded input still does. The rule would take it for noise.
            (once,) = self._float64.first(1, comparison.rounded, None)
            again, _ = self._sample(0, Keeping(frozenset(comparison.rounded)), None)
            while self._leave_out_captured(exact := self._judge(REPEAT, again, against=once)):
                pass
            shutil.rmtree(again.parent, ignore_errors=True)
            rounds = not exact.red
        while True:
            comparison = self.judged_by_float64(REPEAT, stem, comparison) if rounds else self._judge(REPEAT, stem)
            if not self._leave_out_captured(comparison):
                return next(iter(comparison.red), None)

    def _leave_out_captured(self, comparison: Comparison) -> bool:
        more = {found.path for found in comparison.red if found.root == "captured"} - self.incidental
        self.incidental |= more
        return bool(more)

    def _sample(self, number: int, keeping: Keeping, depth: int | None) -> tuple[Path, Recording]:
        with doing(f"float64 run {number + 1} of {_FLOAT64_RUNS}"):
            return self._shadowed(float64(number), keeping, depth)

    def _probe(self, number: int, keeping: Keeping, depth: int | None) -> tuple[Path, Recording]:
        with doing(f"edge probe {number + 1} of at most {2 * _PROBE_PAIRS[-1]}"):
            return self._shadowed(float64(number // 2 + 1, -1 if number % 2 else 1), keeping, depth)

    def _shadowed(self, mode: Mode, keeping: Keeping, depth: int | None) -> tuple[Path, Recording]:
        recording = self.run(mode, stem := self._runner.new_stem(), depth=depth, keeping=keeping)
        if recording.invalid:
            raise Broken(recording.invalid)
        self._narrow |= recording.traits.narrow
        self._coarse |= recording.traits.coarse
        return stem, recording

    def _judge(
        self,
        mode: Mode,
        stem: Path,
        runs: Sequence[Path] = (),
        probes: Sequence[Path] = (),
        against: Path | None = None,
        unprobed: frozenset[Place] = frozenset(),
    ) -> Comparison:
        rules = replace(self._rules(mode), unprobed=unprobed)
        with doing("comparing"):
            return self._ask(
                request(jobs.judge, against or self.stem, stem, rules, [*runs], [*probes]), self.new_stem()
            )

    def _rules(self, mode: Mode) -> Rules:
        options = self.program.options
        return Rules(
            name=mode.name,
            rtol=options.rtol,
            atol=options.atol,
            strict=options.strict and (mode.compiles or mode.metadata_only),
            exact_strides=self.program.exact_strides() if mode.compiles else (),
            metadata_only=mode.metadata_only,
            unrepeatable=self.incidental,
            narrow=self._narrow,
            draws=self.draws,
        )

    def _ask(self, question: Request[Reply], stem: Path) -> Reply:
        try:
            return self._runner.ask(self.program, question, stem, self.timeout)
        finally:
            with refusing_full_disk():  # whatever the run says then, the disk is the likely cause
                check_room(stem.parent)


def _why_incomplete(portion: Recording) -> str:
    """An array that a later run lacks cannot be compared, and must not pass for that."""
    if not (missed := portion.missed):
        return ""
    cause = portion.unexpected or "it went another way"
    return f"eager cannot be repeated: a later run has no {missed.path} at {missed.where} ({cause})"


def _least_portion() -> int:
    allowed = parse_gib(os.environ.get("COMPILE_SUITE_DISK_GIB"), "COMPILE_SUITE_DISK_GIB")
    return int(allowed * 1024 * MIB / _PORTIONS_AT_ONCE) if allowed else _LEAST_PORTION
