"""One cell, from its reference to its outcome. This is where each further run is decided on. No torch."""

from __future__ import annotations

import contextlib
from dataclasses import asdict, replace
from pathlib import Path

from compile_suite.execution.activity import doing
from compile_suite.execution.conclusion import conclude, conclude_from_eager, conclude_lost, note_limits
from compile_suite.execution.effects import Effect, conclude_confined, effects_of
from compile_suite.execution.jobs import Recording, graph_caches_of
from compile_suite.execution.reference import REPEAT, Reference
from compile_suite.execution.runs import Runs
from compile_suite.isolation.process import Lost, read_output
from compile_suite.model import Difference, Evidence, Kind, Mode, Result
from compile_suite.model.comparison import NOTHING, Comparison
from compile_suite.model.delegation import note_delegation

_FOLLOWING_DRAWS = Mode(REPEAT.name, "compile_suite.eager.adapter:FollowingDraws", compiles=False)
_OTHER_SEEDS = range(1, 65)  # an event of any probability is then mistaken for a fault in under 0.6% of cells


class Measurement:
    """Making one fills in the result.

    With ``stops_early``, a failure has only its first differences. With ``shown``, the mode has already left its trace.
    """

    def __init__(
        self, result: Result, mode: Mode, reference: Reference, stops_early: bool = False, shown: Path | None = None
    ) -> None:
        self.result, self._stops_early = result, stops_early
        self.output, self.exception = read_output(reference.stem), reference.recording.exception  # of the last run
        self._effects: list[Effect] = []  # that were held back in it
        if not conclude_from_eager(result, mode, reference):
            try:
                self._judge(mode, reference, shown) if shown else self._measure(mode, reference)
            except Lost as lost:
                conclude_lost(result, lost)
        if reference.runs.program.confined:
            conclude_confined(result, effects_of(reference.stem), reference.lost, self._effects)
        _note_origin(result, reference)

    def _measure(self, mode: Mode, reference: Reference) -> None:
        recording = reference.recording if mode.is_reference else self._compared(mode, reference)
        _add_registrations(recording.comparison, recording.evidence, reference)
        conclude(self.result, mode, recording, reference.runs.program.options.ops)
        note_limits(self.result, mode, recording, reference)
        if mode.own_generator and recording.traits.draws and not self.result.outcome.fails:
            runs = reference.runs
            with contextlib.closing(Runs(runs.runner, runs.program, runs.device, runs.timeout, draw_seed=0)) as apart:
                self._try_own_generator(mode.own_generator, Reference(apart))

    def _judge(self, mode: Mode, reference: Reference, shown: Path) -> None:
        comparison = reference.runs.compare(mode, shown, reference.stem)
        if comparison.unsettled:
            comparison = reference.float64.judge(mode, shown, reference.stem, comparison)
        _add_registrations(comparison, self.result, reference)
        conclude(self.result, mode, replace(reference.recording, comparison=comparison), ())

    def _compared(self, mode: Mode, reference: Reference, may_stop: bool = True) -> Recording:
        """Run the mode, and let rounding and chance explain what they can."""
        runs, stem = reference.runs, reference.runs.new_stem()
        try:
            with doing(f"running {mode.name}"):
                if runs.program.variation.warm:
                    recording = _run_warm(mode, reference, stem)
                else:
                    stops = self._stops_early and may_stop and not runs.draws
                    recording = runs.make(mode, stem, reference.stem, stops_early=stops)
            self.exception, self._effects = recording.exception, recording.effects
            if (first := recording.comparison).unsettled:
                recording.comparison = reference.float64.judge(mode, stem, reference.stem, first, recording.stopped)
            if runs.draws:
                _drop_chance_differences(reference, recording.comparison)
        finally:
            self.output = read_output(stem)
            runs.discard(stem)
        if self._stops_early and may_stop and recording.stopped and not recording.comparison.red:  # only rounding
            return self._compared(mode, reference, may_stop=False)
        return recording

    def _try_own_generator(self, mode: Mode, apart: Reference) -> None:
        """The compiler's own generator draws other numbers than eager, so what depends on them is left out."""
        result = self.result
        if why := _follow_draws(apart):
            return result.leave_unchecked(f"not run: {mode.name}, since on other random numbers {why}")
        try:
            recording = self._compared(mode, apart)
            if recording.comparison.red or recording.invalid:
                evidence = Evidence(**{name: getattr(result, name) for name in vars(Evidence())})
                conclude(result, mode, replace(recording, evidence=evidence), ())
            else:
                result.notes.append(f"{mode.name} agrees too, in all that does not depend on the draws")
                left = [note for note in recording.comparison.unchecked if note not in result.unchecked]
                result.leave_unchecked(*(f"in {mode.name}, {note}" for note in left))
        except Lost as lost:
            conclude_lost(result, lost, f"in {mode.name}, ")
        _note_origin(result, apart)


def _add_registrations(comparison: Comparison, evidence: Evidence, reference: Reference) -> None:
    """After any other failure, which a wrong registration may well explain."""
    if evidence.custom_ops:
        found, after = reference.opchecked((*evidence.custom_ops,)), len(comparison.red)
        comparison.differences[after:after] = found.misregistered.values()
        comparison.unchecked += sorted(found.not_opchecked)


def _run_warm(mode: Mode, reference: Reference, stem: Path) -> Recording:
    runs, first = reference.runs, reference.runs.new_stem()
    cold = runs.make(mode, first, keeping=NOTHING)
    warm = runs.make(mode, stem, reference.stem, graph_caches=graph_caches_of(first))
    runs.discard(first)
    # Only the run that builds a graph sees inside it.
    warm.traits.draws |= cold.traits.draws
    warm.evidence.extern_ops = sorted({*warm.evidence.extern_ops, *cold.evidence.extern_ops})
    for receiver in cold.evidence.delegated_to:
        note_delegation(warm.evidence, receiver, cold.evidence.delegated_ops)
    return warm


def _follow_draws(apart: Reference) -> str:
    """Find the values that depend on a region's random numbers. Returns why that cannot be done, if it cannot."""
    if why := apart.lost or apart.unrepeatable or apart.recording.invalid or apart.recording.skip:
        return str(why)
    try:
        apart.runs.make(_FOLLOWING_DRAWS, stem := apart.runs.new_stem(), keeping=NOTHING)
    except Lost as lost:
        return str(lost)
    apart.runs.draws = stem
    return ""


def _drop_chance_differences(apart: Reference, comparison: Comparison) -> None:
    """Eager with other seeds may differ in the same place, as where a draw left through ``item`` or met ``log``."""
    for seed in _OTHER_SEEDS:
        if not comparison.red:
            break
        by_chance = apart.runs.make(REPEAT, stem := apart.runs.new_stem(), apart.stem, draw_seed=seed).comparison.red
        apart.runs.discard(stem)
        places = set(map(_place, by_chance))
        comparison.differences = [found for found in comparison.differences if _place(found) not in places]
    comparison.shorten()


def _place(found: Difference) -> tuple[Kind | None, str]:
    """Chance may change a value in many ways. That it does says nothing for a NaN, another dtype or another error."""
    apart = not found.path or found.kind in (Kind.NONFINITE, Kind.DTYPE, Kind.DEVICE, Kind.LAYOUT)
    return (found.kind if apart else None, found.path)


def _note_origin(result: Result, reference: Reference) -> None:
    """Only a compiler's failure gets a repro script, and leaving the rest without keeps results files small."""
    if result.outcome.fails and not (result.origin or result.is_misregistered):
        runs, options = reference.runs, reference.runs.program.options
        origin = replace(
            runs.program.origin(),
            timeout=runs.timeout,
            outputs=reference.recording.differentiated,
            dropped=sorted(runs.dropped),
            imports=list(runs.runner.imports),
            draw_seed=runs.draw_seed,
            has_settings=reference.recording.traits.has_settings,
            cuda_graphs=reference.recording.traits.cuda_graphs,
            rtol=options.rtol,
            atol=options.atol,
            strict=options.strict,
        )
        result.origin = asdict(origin)
