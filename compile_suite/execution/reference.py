"""The eager runs that all modes of one program share. No torch."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compile_suite.execution import jobs
from compile_suite.execution.jobs import Job, Program, Recording
from compile_suite.execution.runner import Runner
from compile_suite.execution.support import POISONED, REPEAT, UNPOISONED, float64
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Difference, Mode
from compile_suite.model.comparison import Comparison, Rules
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.modes import EAGER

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
        self._float64: list[Path] = []
        self._probes: list[Path] = []
        self._depth: int | None = None  # of those runs
        self._narrow = False
        self.stem = self.new_stem()

    def serves(self, program: Program, device: str) -> bool:
        now = self._runner.surroundings()
        same_place = (now and now.lasting()) == (self._surroundings and self._surroundings.lasting())
        return (self.program, self.device) == (program, device) and same_place

    def sibling(self, draw_seed: int) -> Reference:
        return Reference(self._runner, self.program, self.device, self.timeout, draw_seed)

    def make(self) -> None:
        while True:
            try:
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
    ) -> Recording:
        """Run the program in a mode, and compare it with an earlier run if one is given."""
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
        )
        return self._ask(request(jobs.record, job), stem)

    def judged_by_float64(self, mode: Mode, stem: Path, first: Comparison, depth: int | None = None) -> Comparison:
        """The comparison once rounding has had its say. Further runs are made only while they might help.

        For a run that stopped after ``depth`` observations, they go no further.
        """
        comparison = first
        if not self._float64 or (self._depth and (not depth or depth > self._depth)):
            self._float64, self._probes, self._depth = [], [], depth
        try:
            self._make_float64_runs(_FLOAT64_RUNS)
            comparison = self._judge(mode, stem, self._float64)
            for pairs in _PROBE_PAIRS:
                if comparison.may_be_steps:
                    self._make_probes(pairs)
                    comparison = self._judge(mode, stem, self._float64, self._probes[: 2 * pairs])
        except Lost as lost:
            return replace(comparison, notes=[*comparison.notes, f"the float64 rule could not be applied: {lost}"])
        return comparison

    def new_stem(self) -> Path:
        self._stems.append(self._runner.new_stem())
        return self._stems[-1]

    def close(self) -> None:
        self._float64, self._probes, self._depth = [], [], None
        while self._stems:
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
        """Find out whether eager repeats itself, up to rounding, and reads no uninitialised memory.

        One run with ``torch.empty`` filled usually shows both. But it is made under a dispatch mode, which can change
        or break the program. So where it differs, a plain run answers the first question, and a control the second.
        """
        filled_stem = self.new_stem()
        try:
            filled = self.run(POISONED, filled_stem, self.stem).comparison
            if not filled.red:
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
        rounds = comparison.may_be_rounding and bool(comparison.red)
        if rounds:
            # In float64 the order hardly matters, and an unseeded input still does. The rule would take it for noise.
            self._make_float64_runs(1)
            again = self._shadowed(0)
            while self._leave_out_captured(exact := self._judge(REPEAT, again, against=self._float64[0])):
                pass
            rounds = not exact.red
        while True:
            comparison = self.judged_by_float64(REPEAT, stem, comparison) if rounds else self._judge(REPEAT, stem)
            if not self._leave_out_captured(comparison):
                return next(iter(comparison.red), None)

    def _leave_out_captured(self, comparison: Comparison) -> bool:
        more = {found.path for found in comparison.red if found.root == "captured"} - self.incidental
        self.incidental |= more
        return bool(more)

    def _make_float64_runs(self, count: int) -> None:
        while len(self._float64) < count:
            self._float64.append(self._shadowed(len(self._float64)))

    def _make_probes(self, pairs: int) -> None:
        while (made := len(self._probes)) < 2 * pairs:
            self._probes.append(self._shadowed(made // 2 + 1, -1 if made % 2 else 1))

    def _shadowed(self, seed: int, sign: int = 0) -> Path:
        recording = self.run(float64(seed, sign), stem := self.new_stem(), depth=self._depth)
        if recording.invalid:
            raise Broken(recording.invalid)
        self._narrow |= recording.traits.narrow
        return stem

    def _judge(
        self,
        mode: Mode,
        stem: Path,
        runs: Sequence[Path] = (),
        probes: Sequence[Path] = (),
        against: Path | None = None,
    ) -> Comparison:
        question = request(jobs.judge, against or self.stem, stem, self._rules(mode), [*runs], [*probes])
        return self._ask(question, self.new_stem())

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
        return self._runner.ask(self.program, question, stem, self.timeout)
