"""From what the runs showed to a cell's outcome. Pure functions."""

from __future__ import annotations

import os
from collections.abc import Sequence

from compile_suite.execution.jobs import Recording
from compile_suite.execution.reference import Reference
from compile_suite.isolation.process import Died, Lost, TimedOut
from compile_suite.model import Mode, Outcome, Result, Signature
from compile_suite.model.limit import explain_limit
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.model.point import Point, point_labelled
from compile_suite.reporting.shrunk import place

_UNINITIALISED = "it returns uninitialised memory, as from torch.empty"
_UNSEEDED = "it depends on something unseeded, such as the clock, uninitialised memory or a racy kernel"
_CHECKS = "a package checks the sizes, strides and dtypes of its inputs only where AOTI_RUNTIME_CHECK_INPUTS=1 is set"
_UNCHECKED = f"the package took an input that it should have refused: {_CHECKS}, and their other values never"
_MAY_BE_UNCHECKED = f"if the file was built for other inputs than these: {_CHECKS}"


def conclude_from_eager(result: Result, mode: Mode, reference: Reference) -> bool:
    """Says whether the reference alone settles the cell."""
    eager = reference.recording
    if reference.lost:
        conclude_lost(result, reference.lost, "" if mode.is_reference else "in the eager reference, ")
    elif eager.skip:
        result.outcome, result.message = Outcome.SKIP, eager.skip
    elif why := _why_not_varied(mode, reference):
        result.call = eager.call
        if result.variation or reference.runs.program.expects_errors:
            result.outcome, result.message = Outcome.SKIP, why
        else:  # there may be no plain cell to show its error
            result.outcome, result.uncheckable = Outcome.INVALID, True
            result.message = f"eager raises at {eager.unexpected} ({mode.name} makes each call under no_grad)"
    elif difference := reference.unrepeatable:
        cause = _UNINITIALISED if reference.poisoned else _UNSEEDED
        result.outcome, result.message = Outcome.INVALID, f"eager cannot be repeated: {cause} ({difference})"
        result.call, result.uncheckable = difference.call, True
    elif problem := eager.invalid or _absent_operators(reference.runs.program.options.ops, eager):
        result.outcome, result.message = Outcome.INVALID, problem
        result.call, result.uncheckable = eager.call, eager.uncheckable
    else:
        return False
    return True


def conclude(result: Result, mode: Mode, recording: Recording, required_ops: tuple[str, ...]) -> None:
    vars(result).update(vars(recording.evidence))
    comparison = recording.comparison
    result.differences, result.notes = list(comparison.differences), comparison.all_notes + recording.notes
    result.unchecked, result.calls, result.backwards = list(comparison.unchecked), recording.calls, recording.backwards
    result.uncheckable, result.excuses = False, [excuse.value for excuse in comparison.accepted]
    result.observed, result.traceback, result.call = recording.observed, recording.traceback, recording.call
    if recording.invalid:
        result.outcome, result.message, result.differences = Outcome.INVALID, recording.invalid, []
        result.uncheckable = recording.uncheckable and mode.is_reference  # what eager can do, a mode must
    elif first := result.first_difference:
        result.outcome, result.message = first.kind.outcome, str(first)
        result.signature, result.call = first.signature, first.call
        result.notes[:0] = dict.fromkeys(explain_limit(found.limit) for found in result.differences if found.limit)
        _explain(result, recording)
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


def _explain(result: Result, recording: Recording) -> None:
    causes = recording.traits.explanations.get(result.call, []) if result.outcome is Outcome.ERROR else []
    result.lines = [*causes[0][1]] if causes else []
    notes = [f"{what} is at {place(lines[0])}: {lines[0].text}" for what, lines in causes]
    if result.call in recording.made_up:
        notes.append(f"the harness added call {result.call}, with {recording.made_up[result.call]}")
    result.notes[:0] = notes


def conclude_stage(result: Result, artifact: str, is_unchecked: bool) -> None:
    """``is_unchecked`` says that a package took a call which its exported program refuses."""
    if artifact:
        may_misread = result.stage == "packaging" and result.outcome in (Outcome.MISMATCH, Outcome.CRASH)
        result.message += f" (in {artifact})"
        result.notes[:0] = [_MAY_BE_UNCHECKED] * (may_misread and not os.environ.get("AOTI_RUNTIME_CHECK_INPUTS"))
    else:
        result.message += f" (it begins at {result.stage})" + f"; {_UNCHECKED}" * is_unchecked


def note_limits(result: Result, mode: Mode, recording: Recording, reference: Reference) -> None:
    """Say what the cell left out, or did otherwise than the program asked."""
    result.leave_unchecked(
        *(f"not compared: {path} differs between eager runs" for path in sorted(reference.runs.incidental)),
        *(
            f"not made: {_step(step, recording)}, which the harness adds, since {why}"
            for step, why in reference.runs.dropped.items()
        ),
        *(
            f"not passed on: {name}=, which the backend does not take"
            for name in sorted(recording.traits.refused_settings)
        ),
        *filter(None, [mode.waiver]),
        *reference.unchecked,
        *recording.unchecked,
        *(
            f"not compared: {_step(Point(call=number).label, recording)}, since {why}"
            for number, why in recording.traits.left_to_eager.items()
        ),
    )
    left_out = {*recording.traits.left_to_eager, *(point_labelled(step).call for step in reference.runs.dropped)}
    result.calls -= len(recording.traits.left_to_eager)
    made_up = [what for number, what in recording.made_up.items() if number not in left_out]
    if made_up and result.outcome.agrees and ALL_EXTRAS not in reference.runs.dropped:
        result.notes.append(f"the harness added calls with: {'; '.join(dict.fromkeys(made_up))}")
    if reference.runs.program.variation.warm and mode.builds_kernels and result.graphs:
        result.notes.append(f"graphs that came from torch's caches: {recording.traits.cache_hits}")
    if mode.compiles and (traced := reference.runs.program.numpy_draws):
        result.notes.append(drawn_as_traced(traced))
    result.compiles_itself = reference.recording.traits.has_settings
    if mode.compiles and not mode.as_written:
        result.replaced_settings = sorted(reference.recording.traits.own_settings)
        result.leave_unchecked(
            *(f"replaced: the program's own {call}, which the mode 'own' keeps" for call in result.replaced_settings)
        )


def _step(label: str, recording: Recording) -> str:
    what = recording.made_up.get(point_labelled(label).call)
    return label + f" ({what})" * bool(what)


def drawn_as_traced(names: Sequence[str]) -> str:
    return f"Dynamo draws numpy.random's {', '.join(names)} from torch's generator, so eager did the same"


def _why_not_varied(mode: Mode, reference: Reference) -> str:
    """Why a variation, or a mode without gradients, does not apply. The plain cell shows whether it is broken."""
    eager, variation = reference.recording, reference.runs.program.variation
    if not variation.changes_eager or eager.invalid:
        return ""
    base = "forward-only" if variation.forward_only else f"{mode.name}, which has no gradients,"
    subject = f"the variation {variation.vary}" if variation.is_added else base
    if eager.unexpected and eager.uncheckable:
        return f"{subject} does not apply: eager raises at {eager.unexpected}"
    if variation.every_backward and not eager.backwards:
        return f"{subject} does not apply: no output can be differentiated"
    return ""


def conclude_lost(result: Result, lost: Lost, place: str = "") -> None:
    ended = Outcome.CRASH if isinstance(lost, Died) else Outcome.INVALID
    result.outcome, result.uncheckable = Outcome.TIMEOUT if isinstance(lost, TimedOut) else ended, False
    result.message, result.traceback = f"{place}{lost}", lost.stack
    if result.outcome.fails:
        result.signature = Signature(outcome=result.outcome, error_type=lost.signal)


def _absent_operators(required_ops: tuple[str, ...], eager: Recording) -> str:
    absent = [name for name in map(_qualified, required_ops) if name not in eager.operators]
    return f"ops names {', '.join(absent)}, which no region runs in eager" if absent and not eager.unexpected else ""


def _qualified(operator: str) -> str:
    return "aten::" + operator.removeprefix("aten::").removeprefix("aten.")
