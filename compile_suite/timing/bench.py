"""Times a cell whose results are right: in one process with empty caches, and in another with warm ones. No torch."""

from __future__ import annotations

import contextlib
import functools
import math
import shutil
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_suite.execution.activity import doing
from compile_suite.execution.launcher import Launcher
from compile_suite.isolation.messages import Request, request
from compile_suite.isolation.process import Lost
from compile_suite.model import Outcome, Refusal, Result, Signature
from compile_suite.model.cost import Conditions, Cost
from compile_suite.modes import mode_named
from compile_suite.sources.check import CheckTarget
from compile_suite.timing import requests
from compile_suite.timing.intervals import LEAST_PAIRS, Pair, interval_of, is_tight, speedup_of
from compile_suite.timing.plan import Plan, Sample

Ask = Callable[[Request[Any]], Any]

_SAMPLE_SECONDS = 1.0
_DISAPPOINTING = 1.1


@dataclass(frozen=True)
class Bench:
    launcher: Launcher
    timeout: float  # of each step
    seconds: float  # for the pairs of one cell
    at_least: float | None
    say: Callable[[str], None]

    def time(self, target: CheckTarget, cell: Result) -> None:
        """It fills in the cell's cost, or makes it invalid."""
        mode, caches = mode_named(cell.mode, cell.backend_options), self.launcher.new_stem().parent
        program = target.in_mode(mode)
        assert isinstance(program, CheckTarget)
        try:
            self._time(Plan(program, mode, cell.device, cell.compiles_itself), cell, caches)
        except (Lost, Refusal) as why:
            cell.outcome, cell.message = Outcome.INVALID, f"its results are right, but it cannot be timed: {why}"
            cell.traceback = getattr(why, "stack", "")
        finally:
            shutil.rmtree(caches, ignore_errors=True)

    def _time(self, plan: Plan, cell: Result, caches: Path) -> None:
        with self._compiled(plan, caches, "empty") as (ask, _, first_gap):
            cold = self._samples(ask)
            if gap := ask(request(requests.disagreement, first_gap)):
                return _conclude_wrong(cell, "after many calls", gap)
        with self._compiled(plan, caches, "warm") as (ask, conditions, _):
            warm = self._samples(ask)
            if gap := ask(request(requests.disagreement, first_gap)):
                return _conclude_wrong(cell, "with warm caches", gap)
            with doing("measuring memory"):
                cost = cell.cost = self._cost(cold, warm, conditions, *ask(request(requests.peaks)))
            if plan.mode.compiles and cost.speedup_low < max(_DISAPPOINTING, self.at_least or 0):
                self._explain(ask, cell, cost)

    @contextlib.contextmanager
    def _compiled(self, plan: Plan, caches: Path, state: str) -> Iterator[tuple[Ask, Conditions, float]]:
        with contextlib.ExitStack() as stack:
            with self._step(f"compiling with {state} caches"):
                process = stack.enter_context(contextlib.closing(self.launcher.stock_process(caches)))
                stem, gib = caches / f"with-{state}", self.launcher.server.gib
                ask: Ask = functools.partial(process.ask, stem=stem, timeout=self.timeout, gib=gib)
                conditions = ask(request(requests.start, plan))
                first_gap = ask(request(requests.compile_it))
            yield ask, conditions, first_gap

    def _samples(self, ask: Ask) -> list[Sample]:
        samples, seconds = list[Sample](), self.seconds / 2
        while not self._is_enough(samples, seconds):
            pairs = _pairs(samples)
            with doing(f"timing, {len(pairs)} pairs so far"):
                samples.append(ask(request(requests.sample, min(_SAMPLE_SECONDS, seconds))))
        pairs = _pairs(samples)
        self.say(f"{len(pairs)} pairs give a speed-up of {speedup_of(pairs):.3g}")
        return samples

    def _is_enough(self, samples: list[Sample], seconds: float) -> bool:
        """The width of the interval decides, and not the side that it lies on, so stopping favours no answer."""
        pairs = _pairs(samples)
        return len(pairs) >= LEAST_PAIRS and (sum(it.seconds for it in samples) >= seconds or is_tight(pairs))

    def _cost(self, cold: list[Sample], warm: list[Sample], conditions: Conditions, eager_peak: int, peak: int) -> Cost:
        pairs, (low, high) = _pairs(cold + warm), interval_of([_pairs(cold), _pairs(warm)])
        speedup, eager = speedup_of(pairs), statistics.median(pair.eager for pair in pairs)
        cost = Cost(
            speedup=speedup,
            speedup_low=low,
            speedup_high=high,
            seconds=eager / speedup,
            eager_seconds=eager,
            compile_seconds=cold[-1].compile_seconds,
            warm_compile_seconds=warm[-1].compile_seconds,
            peak_bytes=peak,
            eager_peak_bytes=eager_peak,
            conditions=conditions,
            pairs=len(pairs),
            waited=max(sum(it.waited for it in run) / sum(it.seconds for it in run) for run in (cold, warm))
            / conditions.threads,
            at_least=self.at_least,
        )
        return replace(cost, break_even_calls=cost.calls_to_earn(cost.compile_seconds))

    def _explain(self, ask: Ask, cell: Result, cost: Cost) -> None:
        try:
            with self._step("finding where the time goes"):
                cost.profile, evidence = ask(request(requests.profile))
        except (Lost, Refusal) as why:  # the figures stand without it
            cell.notes.append(f"it could not be profiled: {why}")
            return
        cell.recompiles = evidence.recompiles  # check's are also those of the calls that it adds
        if evidence.recompile_limit_hit and not cell.recompile_limit_hit:
            cell.recompile_limit_hit, cell.outcome = True, Outcome.FALLBACK
            cell.message = "when its calls are made over and over, it reaches the recompile limit and runs in eager"

    def _step(self, phrase: str) -> contextlib.AbstractContextManager[None]:
        self.say(phrase)
        return doing(phrase)


def _conclude_wrong(cell: Result, when: str, gap: float) -> None:
    how = f"are {gap:.0%} off eager's" if math.isfinite(gap) else "have another shape than eager's, or a NaN"
    cell.outcome, cell.signature = Outcome.MISMATCH, Signature(outcome=Outcome.MISMATCH, where=when)
    cell.message = f"it passes its check, but {when} its results or gradients {how}"


def _pairs(samples: list[Sample]) -> list[Pair]:
    return [pair for sample in samples for pair in sample.pairs]
