"""From recorded calls to cells: one for each callable, mode and variation. No torch."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.workers import from_engines
from compile_suite.files.data import without_data
from compile_suite.files.secrets import masked
from compile_suite.model import Mode, Outcome, Refusal, Result
from compile_suite.model.result import Sample
from compile_suite.model.variation import Variation
from compile_suite.modes import EAGER
from compile_suite.sources.replay.calls import Call, Caps, Loop, Recorded
from compile_suite.sources.replay.choice import choose
from compile_suite.sources.replay.program import FEW_SPARES, RecordedCalls

Gap = tuple[Call, str]  # a call that is not replayed, and why


@dataclass
class Replay:
    package: str
    recorded: Recorded
    columns: Sequence[tuple[Variation, Mode]]
    caps: Caps
    flags: tuple[str, ...]
    kept: list[int] = field(default_factory=list)
    not_replayed: list[dict[str, str]] = field(default_factory=list)

    def tasks(self, names: list[str]) -> list[tuple[str, str]]:
        pools = self.recorded.pools
        return [(name, device) for name in names for device in sorted({call.device for call in pools[name].calls()})]

    def results(
        self, launcher: Launcher, timeout: float, workers: int, names: list[str]
    ) -> Generator[Result, None, None]:
        tasks = self.tasks(names)
        launcher.prepare((device, mode) for _, device in tasks for _, mode in self.columns)
        return from_engines(launcher, timeout, workers, tasks, self._replay)

    def coverage(self) -> dict[str, Any]:
        recorded = self.recorded
        public = recorded.public - recorded.excluded
        return {
            "package": self.package,
            "calls": sum(pool.seen for pool in recorded.pools.values()),
            "kept": sum(self.kept),
            "not_replayed": sorted(self.not_replayed, key=lambda gap: tuple(gap.values())),
            "not_recorded": dict(recorded.not_recorded),
            "excluded": sorted(recorded.excluded),
            "no_tensors": sorted(recorded.without_tensors - {*recorded.names()}),
            "only_indirectly": sorted((public & recorded.reached) - recorded.called),
            "never_called": sorted(public - recorded.reached),
            "never_imported": sorted(recorded.modules - recorded.imported),
        }

    def _replay(self, engine: Engine, task: tuple[str, str]) -> Iterator[Result]:
        name, device = task
        groups = itertools.groupby(self.columns, key=lambda it: (it[0].in_mode(it[1]), it[1].exports))
        for number, ((variation, exports), columns) in enumerate(groups):
            program, gaps = self._replayable(engine, name, device, variation, exports)
            if not number:
                self.kept.append(len({call.name for call, _ in (*program.numbered().values(), *gaps)}))
                self.not_replayed += [{"callable": name, "test": call.test, "why": why} for call, why in gaps]
            for _, mode in columns:
                shown = program
                if program.calls:
                    result, shown = _briefly(engine, program, mode, device)
                else:
                    outcome = Outcome.SKIP if variation.is_added else Outcome.INVALID
                    result = replace(engine.unrun(program.cell(mode, device), outcome, gaps[0][1]), uncheckable=True)
                self._annotate(result, program, gaps, shown)
                yield result

    def _replayable(
        self, engine: Engine, name: str, device: str, variation: Variation, exports: bool
    ) -> tuple[RecordedCalls, list[Gap]]:
        """A call that eager cannot replay gives way to the next best.

        Any other failure of eager is the harness's or the machine's, and each mode reports it.
        """
        pool = self.recorded.pools[name]
        candidates = [call for call in pool.calls() if call.device == device]
        loops = [loop for _, loop in sorted(pool.loops.items()) if loop.calls[0].device == device]
        spares, lost = [call for call in pool.spares.calls if call.device == device], list[Gap]()
        while True:
            chosen, reaching, fitting = choose(candidates, self.caps, spares, loops)
            gaps = [(call, call.problem) for call in chosen if call.problem] + lost
            program = self._program(name, [call for call in chosen if not call.problem], reaching, fitting, variation)
            program = replace(program, is_exported=exports)
            eager = _run(engine, program, EAGER, device) if program.calls else None
            # A skip that names no call is a variation that applies to none of them.
            if not eager or not (eager.uncheckable or (eager.outcome is Outcome.SKIP and eager.call)):
                return program, gaps
            blamed, how = program.numbered().get(eager.call, (None, ""))
            if how and (others := [loop for loop in loops if blamed not in loop.calls]) != loops:
                loops = others
                continue
            failed = [blamed] if blamed else program.calls
            problem = f"eager cannot replay it: {masked(without_data(eager.message), eager.secrets)}"
            lost += [(blamed, problem)] if blamed and blamed.is_spare else []
            spares = [call for call in spares if blamed and call.digest != blamed.digest]  # each would cost a run
            candidates = [replace(call, problem=problem) if call in failed else call for call in candidates]

    def _program(
        self, name: str, calls: list[Call], reaching: list[Call], loops: list[Loop], variation: Variation
    ) -> RecordedCalls:
        modules = [module for module in self.recorded.imported if name.startswith(f"{module}.")]
        differentiated = [index for index, call in enumerate(calls) if call in reaching]
        return RecordedCalls(
            scenario=name,
            family=".".join(max(modules, key=len, default=self.package).split(".")[: self.package.count(".") + 2]),
            variation=variation,
            package=self.package,
            path=tuple(self.recorded.path),
            calls=tuple(calls),
            differentiated=() if variation.without_gradients else tuple(differentiated),
            loops=() if variation.every_backward or not calls else tuple(loop.calls for loop in loops),
            flags=self.flags,
        )

    def _annotate(self, result: Result, program: RecordedCalls, gaps: list[Gap], shown: RecordedCalls) -> None:
        """Say which tests stand behind the cell, and how far it reaches. The result numbers the calls of ``shown``."""
        pool, numbered = self.recorded.pools[program.scenario], shown.numbered()
        made = [call for call, _ in program.numbered().values()]
        functions = {arc[0] for call in program.calls for arc in call.reached.lines}
        result.sample = Sample(
            seen=pool.seen,
            checked=len({call.name for call in made}),
            tests=sorted({call.witness for call in made if not call.is_spare}),
            witnesses=pool.first_witnesses(),
            code=sorted({pair for number in functions for pair in self.recorded.sources[number]}),
        )
        for found in result.breaks:
            found.test = numbered[found.call][0].test if found.call in numbered else ""
        if result.outcome.fails:
            tests = ", ".join(dict.fromkeys(call.test for call in shown.calls))
            if result.call in numbered:
                call, how = numbered[result.call]
                tests = f"{call.test} (its call {call.number}, replayed as call {result.call}{f' {how}' * bool(how)})"
            result.notes.insert(0, f"the input came from {tests}")
        if result.recompile_limit_hit and program.loops:
            result.notes.insert(0, f"the loop is in {' or '.join(loop[0].test for loop in program.loops)}")
        for why, count in Counter(why for _, why in gaps).items():
            first = next(call.test for call, reason in gaps if reason == why)
            result.notes.append(f"not replayed: a call from {first}{f' and {count - 1} more' * (count > 1)}: {why}")
        if program.calls and (missed := self._missed_lines(pool.calls(), program.calls)):
            more = f" and {len(missed) - 1} more" * (len(missed) > 1)
            result.leave_unchecked(f"not checked: {missed[0]}{more}, which only calls that were not replayed reach")

    def _missed_lines(self, candidates: Sequence[Call], replayed: Sequence[Call]) -> list[str]:
        def lines(calls: Sequence[Call]) -> set[tuple[str, int]]:
            arcs = ((self.recorded.places[number], line) for call in calls for number, _, line in call.reached.lines)
            return {(file, first + line) for (file, first), line in arcs}

        return [f"{os.path.relpath(file)}:{line}" for file, line in sorted(lines(candidates) - lines(replayed))]


def _briefly(engine: Engine, program: RecordedCalls, mode: Mode, device: str) -> tuple[Result, RecordedCalls]:
    """A failure is told with no spare call but its own, so that its script is short and it shrinks quickly."""
    result = _run(engine, program, mode, device)
    if result.outcome.fails and sum(call.is_spare for call in program.calls) > FEW_SPARES:
        blamed, _ = program.numbered().get(result.call, (None, ""))
        calls = [call for call in program.calls if not call.is_spare or call is blamed]
        brief = replace(program, calls=tuple(calls))
        if (again := _run(engine, brief, mode, device)).outcome is result.outcome:
            return again, brief
    return result, program


def _run(engine: Engine, program: RecordedCalls, mode: Mode, device: str) -> Result:
    try:
        return program.check(engine, mode, device)
    except Refusal as refusal:
        return engine.unrun(program.cell(mode, device), Outcome.INVALID, str(refusal))
