"""From what the runs showed to a cell's outcome. Pure functions."""

from __future__ import annotations

from compile_suite.execution.jobs import Recording
from compile_suite.execution.reference import Reference
from compile_suite.isolation.process import Died, Lost, TimedOut
from compile_suite.model import Difference, Mode, Outcome, Result, Signature
from compile_suite.model.limit import explain_limit
from compile_suite.model.variation import CHANGING_EAGER


def conclude(result: Result, mode: Mode, recording: Recording, required_ops: tuple[str, ...]) -> None:
    vars(result).update(vars(recording.evidence))
    comparison = recording.comparison
    result.differences, result.notes = list(comparison.differences), comparison.all_notes
    result.unchecked, result.calls, result.backwards = list(comparison.unchecked), recording.calls, recording.backwards
    result.uncheckable = False
    result.observed, result.traceback, result.call = recording.observed, recording.traceback, recording.call
    if recording.invalid:
        result.outcome, result.message, result.differences = Outcome.INVALID, recording.invalid, []
        result.uncheckable = recording.uncheckable and mode.is_reference  # what eager can do, a mode must
    elif first := result.first_difference:
        result.outcome, result.message = first.kind.outcome, str(first)
        result.signature, result.call = first.signature, first.call
        result.notes[:0] = dict.fromkeys(explain_limit(found.limit) for found in result.differences if found.limit)
    elif recording.unexpected:
        alike = "" if mode.is_reference else f", and {mode.name} raises alike"
        result.outcome, result.message = Outcome.INVALID, f"eager raises{alike}, at {recording.unexpected}"
        result.uncheckable = recording.uncheckable
    elif mode.compiles:
        result.missed_ops = [name for name in map(_qualified, required_ops) if name in recording.operators]
        if result.missed_ops:
            result.message = f"{', '.join(result.missed_ops)} must reach the backend, but ran outside any graph"
        elif result.recompile_limit_hit:
            result.message = "the recompile limit sent calls back to eager"
        elif not result.graphs:
            result.message = "no graph was executed"
        result.outcome = Outcome.FALLBACK if result.message else Outcome.PASS


def note_limits(result: Result, mode: Mode, recording: Recording, reference: Reference) -> None:
    """Say what the cell left out, or did otherwise than the program asked."""
    result.leave_unchecked(
        *(f"not compared: {path} differs between eager runs" for path in sorted(reference.incidental)),
        *(f"not made: {step}, which the harness adds, since {why}" for step, why in reference.dropped.items()),
        *(
            f"not passed on: {name}=, which the backend does not take"
            for name in sorted(recording.traits.refused_settings)
        ),
        *reference.unchecked,
        *recording.unchecked,
    )
    if result.variation == "warm" and mode.builds_kernels and result.graphs:
        result.notes.append(f"graphs that came from torch's caches: {recording.traits.cache_hits}")
    if mode.compiles and not mode.as_written:
        result.replaced_settings = sorted(reference.recording.traits.own_settings)
        result.leave_unchecked(
            *(f"replaced: the program's own {call}, which the mode 'own' keeps" for call in result.replaced_settings)
        )


def why_not_varied(reference: Reference) -> str:
    """Why a variation does not apply to the program, or an empty string. Its plain cell shows whether it is broken."""
    eager, variation = reference.recording, reference.program.variation
    if variation not in CHANGING_EAGER or eager.invalid:
        return ""
    if eager.unexpected and eager.uncheckable:
        return f"the variation {variation} does not apply: eager raises at {eager.unexpected}"
    if variation == "backward" and not eager.backwards:
        return "the variation backward does not apply: no output can be differentiated"
    return ""


def conclude_lost(result: Result, lost: Lost, place: str = "") -> None:
    ended = Outcome.CRASH if isinstance(lost, Died) else Outcome.INVALID
    result.outcome, result.uncheckable = Outcome.TIMEOUT if isinstance(lost, TimedOut) else ended, False
    result.message, result.traceback = f"{place}{lost}", lost.stack
    if result.outcome.fails:
        result.signature = Signature(outcome=result.outcome, error_type=lost.signal)


def conclude_unrepeatable(result: Result, difference: Difference, poisoned: bool) -> None:
    result.outcome, result.message = Outcome.INVALID, why_unrepeatable(difference, poisoned)
    result.call, result.uncheckable = difference.call, True


def why_unrepeatable(difference: Difference | None, poisoned: bool) -> str:
    cause = (
        "it returns uninitialised memory, as from torch.empty"
        if poisoned
        else "it depends on something unseeded, such as the clock, uninitialised memory or a racy kernel"
    )
    return f"eager cannot be repeated: {cause} ({difference})" if difference else ""


def absent_operators(required_ops: tuple[str, ...], eager: Recording) -> str:
    absent = [name for name in map(_qualified, required_ops) if name not in eager.operators]
    return f"ops names {', '.join(absent)}, which no region runs in eager" if absent and not eager.unexpected else ""


def _qualified(operator: str) -> str:
    return "aten::" + operator.removeprefix("aten::").removeprefix("aten.")
