"""One cell, from its reference to its outcome. This is where each further run is decided on. No torch."""

from __future__ import annotations

import contextlib
import copy
from dataclasses import asdict, replace
from pathlib import Path

from compile_suite.execution.activity import doing
from compile_suite.execution.conclusion import conclude, conclude_from_eager, conclude_lost, conclude_stage, note_limits
from compile_suite.execution.effects import Effect, conclude_confined, effects_of
from compile_suite.execution.jobs import Recording, graph_caches_of
from compile_suite.execution.reference import REPEAT, Reference
from compile_suite.execution.runs import Runs
from compile_suite.isolation.process import Lost, read_output
from compile_suite.model import Difference, Evidence, Kind, Mode, Outcome, Result
from compile_suite.model.comparison import NOTHING, Comparison
from compile_suite.model.delegation import note_delegation
from compile_suite.model.traits import Traits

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
        self._blank = copy.deepcopy(result) if mode.earlier_stages else result
        self.output, self.exception = read_output(reference.stem), reference.recording.exception  # of the last run
        self._effects: list[Effect] = []  # that were held back in it
        self.traits = Traits()  # of the last run
        if not conclude_from_eager(result, mode, reference):
            try:
                self._judge(mode, reference, shown) if shown else self._measure(mode, reference)
            except Lost as lost:
                conclude_lost(result, lost)
            self._find_stage(mode, reference)
        if reference.runs.program.confined:
            conclude_confined(result, effects_of(reference.stem), reference.lost, self._effects)
        _note_origin(result, reference)

    def _measure(self, mode: Mode, reference: Reference) -> None:
        recording = reference.recording if mode.is_reference else self._compared(mode, reference)
        _add_registrations(recording.comparison, recording.evidence, reference)
        conclude(self.result, mode, recording, reference.runs.program.options.ops)
        note_limits(self.result, mode, recording, reference)
        further = mode.at(mode.later_stage) if mode.later_stage else mode.own_generator
        is_a_file = mode.exports and reference.runs.program.artifact  # which has one stage, and one generator
        if not further or is_a_file or not self.result.outcome.agrees:
            return
        if recording.traits.draws:  # a decomposition, too, may draw other numbers than its operator
            runs = reference.runs
            with contextlib.closing(Runs(runs.runner, runs.program, runs.device, runs.timeout, draw_seed=0)) as apart:
                self._try_own_generator(further, Reference(apart))
        elif mode.later_stage:
            self._try_later_stage(further, reference)

    def _try_later_stage(self, mode: Mode, reference: Reference) -> None:
        result, recording = self.result, self._compared(mode, reference)
        if recording.comparison.red or recording.invalid:
            conclude(result, mode, recording, ())
            note_limits(result, mode, recording, reference)
        else:
            result.excuses += [it.value for it in recording.comparison.accepted if it.value not in result.excuses]
            result.leave_unchecked(*(note for note in recording.comparison.unchecked if note not in result.unchecked))

    def _find_stage(self, mode: Mode, reference: Reference) -> None:
        """The result has the stage of its last run. A failure begins at the first one that fails alike."""
        result = self.result
        if not result.outcome.fails or result.is_misregistered:
            result.stage = ""
        elif mode.earlier_stages and result.stage == mode.compiler.stage:
            is_unchecked, artifact = False, reference.runs.program.artifact
            for stage in () if artifact else mode.earlier_stages:
                earlier = Measurement(copy.deepcopy(self._blank), mode.at(stage), reference, self._stops_early)
                if _fails_alike(earlier.result, result):
                    result.stage = stage
                    break
                is_unchecked |= _would_refuse(earlier, result.call)
            may_misread = mode.builds_kernels and result.outcome is not Outcome.TIMEOUT
            conclude_stage(result, artifact, may_misread and is_unchecked)
        elif mode.earlier_stages:
            conclude_stage(result, "", False)

    def _judge(self, mode: Mode, reference: Reference, shown: Path) -> None:
        comparison = reference.runs.compare(mode, shown, reference.stem)
        if comparison.unsettled:
            comparison = reference.float64.judge(mode, shown, reference.stem, comparison)
        _add_registrations(comparison, self.result, reference)
        conclude(self.result, mode, replace(reference.recording, comparison=comparison), ())

    def _compared(self, mode: Mode, reference: Reference, may_stop: bool = True) -> Recording:
        """Run the mode, and let rounding and chance explain what they can."""
        runs, stem, self.result.stage = reference.runs, reference.runs.new_stem(), mode.compiler.stage
        try:
            with doing(f"running {mode.name}"):
                if runs.program.variation.warm:
                    recording = _run_warm(mode, reference, stem)
                else:
                    stops = self._stops_early and may_stop and not (runs.draws or runs.program.options.ranks)
                    recording = runs.make(mode, stem, reference.stem, stops_early=stops)
            self.exception, self._effects, self.traits = recording.exception, recording.effects, recording.traits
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
        result, name = self.result, mode.name + " after decomposing" * (mode.compiler.stage == "decomposing")
        if why := _follow_draws(apart):
            return result.leave_unchecked(f"not run: {name}, since on other random numbers {why}")
        try:
            recording = self._compared(mode, apart)
            if recording.comparison.red or recording.invalid:
                evidence = Evidence(**{name: getattr(result, name) for name in vars(Evidence())})
                conclude(result, mode, replace(recording, evidence=evidence), ())
            else:
                result.notes.append(f"{name} agrees too, in all that does not depend on the draws")
                left = [note for note in recording.comparison.unchecked if note not in result.unchecked]
                result.leave_unchecked(*(f"in {name}, {note}" for note in left))
        except Lost as lost:
            conclude_lost(result, lost, f"in {name}, ")
        _note_origin(result, apart)


def _fails_alike(one: Result, other: Result) -> bool:
    """Torch raises the same few classes at every stage."""
    errors = [found and found.error_type and found.detail for found in (it.first_difference for it in (one, other))]
    return one.signature == other.signature and errors[0] == errors[1]


def _would_refuse(exported: Measurement, call: int) -> bool:
    """Whether the exported program does not take this call. A crash names none."""
    refused = exported.traits.outside | {*exported.traits.explanations} - {1}
    return call in refused if call else bool(refused)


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
            is_exported=runs.program.is_exported,
            rtol=options.rtol,
            atol=options.atol,
            strict=options.strict,
            ranks=options.ranks,
        )
        result.origin = asdict(origin)
