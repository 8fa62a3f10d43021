"""Makes the runs of one program, each in a process of its own. It decides nothing. No torch."""

from __future__ import annotations

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_suite.execution.activity import doing
from compile_suite.execution.jobs import Job, Program, Recording, rules_on
from compile_suite.execution.merging import merged_comparison, merged_recording
from compile_suite.execution.ranks import gather_output, on_each, room_for, unlike_graphs
from compile_suite.execution.runner import Runner
from compile_suite.files.room import check_room, refusing_full_disk
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.model import Mode
from compile_suite.model.comparison import Comparison, Rules, Witnesses
from compile_suite.model.rank import Rank, ranks_in


class Runs:
    """Its fields hold for every run that follows. With a ``draw_seed``, each call draws from a generator of its own."""

    def __init__(
        self, runner: Runner, program: Program, device: str, timeout: float, draw_seed: int | None = None
    ) -> None:
        self.runner, self.program, self.device, self.timeout = runner, program, device, timeout
        self.draw_seed = draw_seed
        self.dropped: dict[str, str] = {}  # the extra steps that eager cannot make, and why
        self.incidental = program.incidental  # captured variables that differ from run to run
        self.draws: Path | None = None  # the trace that says what is left out for depending on random numbers
        self._stems: list[Path] = []

    def make(self, mode: Mode, stem: Path, against: Path | None = None, **details: Any) -> Recording:
        """Run the program, and compare it with an earlier run if one is given. ``details`` are fields of ``Job``."""
        job = Job(
            program=self.program,
            mode=mode,
            device=self.device,
            stem=stem,
            cache=self.runner.cache,
            surroundings=self.runner.surroundings(),
            reference=against,
            rules=self.rules(mode),
            dropped=frozenset(self.dropped),
            draw_seed=self.draw_seed,
        )
        job = replace(job, **details)
        return self._on_ranks(job) if self.program.options.ranks else self._ask(request(_record, job), stem)

    def _on_ranks(self, job: Job) -> Recording:
        if not self.runner.isolates:
            return Recording(invalid="ranks need processes of their own, which --pdb and --compile-in-process forbid")
        ranks = ranks_in(job.stem.parent, self.program.options.ranks)
        try:
            with room_for(1 if self.program.joins_ranks else len(ranks)):
                each = on_each(ranks, lambda rank: self._ask(request(_record, job.on(rank)), rank.stem_like(job.stem)))
        finally:
            gather_output(ranks, job.stem)
        recording = merged_recording(each)
        recording.notes += unlike_graphs(ranks)
        return recording

    def compare(
        self,
        mode: Mode,
        stem: Path,
        against: Path,
        witnesses: Witnesses | None = None,
        after: Comparison | None = None,
        least_atol: float = 0,
    ) -> Comparison:
        """What the comparison ``after`` which this is made has settled is not looked at again."""
        rules = replace(self.rules(mode), settled=after.settled if after else {}, least_atol=least_atol)

        def on(rank: Rank) -> Comparison:
            own = replace(rules_on(rank, rules), settled=after.of_ranks[rank.number].settled if after else {})
            theirs = witnesses and Witnesses(*([*map(rank.stem_like, stems)] for stems in witnesses))
            return self._ask(
                request(judge_traces, rank.stem_like(against), rank.stem_like(stem), own, theirs), self.new_stem()
            )

        with doing("comparing"):
            if ranks := ranks_in(stem.parent, self.program.options.ranks):
                return merged_comparison([*map(on, ranks)])
            return self._ask(request(judge_traces, against, stem, rules, witnesses), self.new_stem())

    def unequal_at_first(self, first: Path, second: Path) -> frozenset[str]:
        """The paths at which the first observations of two runs are not exactly the same."""
        return self._ask(request(_unequal_at_first, first, second), self.new_stem())

    def new_stem(self) -> Path:
        """A place for the files of one run, which lasts until it is discarded or this is closed."""
        self._stems.append(self.runner.new_stem())
        return self._stems[-1]

    def discard(self, *stems: Path) -> None:
        for stem in stems:
            shutil.rmtree(stem.parent, ignore_errors=True)

    def close(self) -> None:
        self.discard(*self._stems)
        self._stems.clear()

    def rules(self, mode: Mode) -> Rules:
        options, owed = self.program.options, mode.compiler.owed
        return Rules(
            name=mode.name,
            rtol=options.rtol,
            atol=options.atol,
            strict=options.strict and (mode.compiles or not owed.values),
            exact_strides=self.program.exact_strides() if mode.compiles and not mode.exports else (),
            owed=owed,
            unrepeatable=self.incidental,
            draws=self.draws,
        )

    def _ask(self, question: Request[Reply], stem: Path) -> Reply:
        try:
            return self.runner.ask(self.program, question, stem, self.timeout)
        finally:
            with refusing_full_disk():  # whatever the run says then, the disk is the likely cause
                check_room(stem.parent)


def _record(job: Job) -> Recording:
    from compile_suite.execution import child

    return child.record(job)


def judge_traces(reference: Path, actual: Path, rules: Rules, witnesses: Witnesses | None) -> Comparison:
    from compile_suite.execution import child

    return child.judge(reference, actual, rules, witnesses)


def _unequal_at_first(first: Path, second: Path) -> frozenset[str]:
    from compile_suite.execution import child

    return child.unequal_at_first(first, second)
