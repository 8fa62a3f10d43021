"""Whether two arrays of numbers agree. Each test is dearer than the one before, and gets only what that one left."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from compile_suite.comparison.casts import KEEPS_CASTS, judge_casts
from compile_suite.comparison.findings import Worst, distance, side_by_side
from compile_suite.comparison.integers import judge_integers
from compile_suite.comparison.like_eager import errors_if_like_eagers
from compile_suite.comparison.rounding import accepted_as, judge_floats, judge_small_elements
from compile_suite.comparison.tolerance import Bounds, bounds_for, mean_size, offenders
from compile_suite.comparison.trace import Float64Runs, Numbers
from compile_suite.eager.marks import Mark
from compile_suite.model import Kind
from compile_suite.model.comparison import Finding, Findings, Rules, Want

_UNSEEN = Mark.NUMPY | Mark.APPROXIMATE  # no run shows their errors, so in float32 they get a wider tolerance
_UNSEEN_RTOL = 1e-4
_SMALL_BY_CHANCE = 1000  # cancellation leaves one element in so many without a correct digit
_BEYOND_ANY_PRECISION = 0.1
MEANT = f" (the program means a cast or an overflow here; {KEEPS_CASTS} those)"


def compare_numbers(
    expected: Numbers, actual: Numbers, precision: torch.dtype, rules: Rules, runs: Float64Runs | None
) -> Findings:
    names = ("eager", rules.name, "float64")
    if not (expected.dtype.is_floating_point or expected.dtype.is_complex):
        if runs and runs.is_sampled:
            return _if_casts_are_lost(expected, actual, runs, names) or _with_hint(
                judge_integers(expected, actual, runs, names), runs
            )
        return judge_integers(expected, actual, None, names)
    bounds = bounds_for(mean_size(expected) if rules.atol is None else 1, precision.to_real(), rules)
    found = offenders(expected, actual, bounds)
    zeros = [found.zeros.finding(Kind.SIGNED_ZERO, expected.shape, names)] if found.zeros.count else []
    small = rules.atol is None and found.small > (0 if rules.strict else math.prod(expected.shape) // _SMALL_BY_CHANCE)
    plain = []
    if found.nonfinite.count:
        plain = [found.nonfinite.finding(Kind.NONFINITE, expected.shape, names)]
    elif found.values.count:
        remark = f" (rtol {bounds.rtol:.2g}, atol {bounds.atol:.2g})"
        plain = [found.values.finding(Kind.VALUE, expected.shape, names, remark)]
    if not (plain or small):
        return Findings(zeros)
    if runs and runs.marks & _UNSEEN and bounds.dtype == torch.float32 and rules.rtol is None:
        bounds = bounds._replace(rtol=_UNSEEN_RTOL, atol=min(bounds.unscaled_atol, 10 * bounds.atol))
    judged = runs and _arbitrate(expected, actual, runs, bounds, names, bool(plain), small)
    return replace(judged, found=[*judged.found, *zeros]) if judged else Findings([*plain, *zeros], Want.RUNS)


def _arbitrate(
    expected: Numbers,
    actual: Numbers,
    runs: Float64Runs,
    bounds: Bounds,
    names: tuple[str, ...],
    is_beyond: bool,
    small: bool,
) -> Findings | None:
    """None if it takes runs with simulated rounding, and there are none yet."""
    errors = errors_if_like_eagers(expected, actual, runs.exact, bounds, small)
    if errors and not (errors.may_be_wiped and Mark.CAST in runs.marks and judge_casts(expected, actual, runs, names)):
        return Findings([accepted_as((), runs.marks, errors.of_eager, errors.of_mode, names)] * is_beyond)
    if not runs.is_sampled:
        return None
    findings = Findings()
    if is_beyond:
        findings = _if_casts_are_lost(expected, actual, runs, names) or _with_hint(
            judge_floats(expected, actual, runs, bounds, names), runs
        )
    if small and not findings.wants and (lost := judge_small_elements(expected, actual, runs, bounds, names)):
        return Findings([*findings.found, lost], Want.RUNS)
    return findings


def _if_casts_are_lost(
    expected: Numbers, actual: Numbers, runs: Float64Runs, names: tuple[str, ...]
) -> Findings | None:
    if Mark.CAST not in runs.marks or runs.candidates or not (lost := judge_casts(expected, actual, runs, names)):
        return None
    wants = Want.RUNS if runs.with_casts else Want.RUNS | Want.CASTS
    return Findings([lost], wants if runs.probes else wants | Want.PROBES)


def _with_hint(findings: Findings, runs: Float64Runs) -> Findings:
    if findings.wants and Mark.OVERFLOW in runs.marks:
        findings.found[0].detail += MEANT
    return findings


def compare_finiteness(expected: Numbers, actual: Numbers, name: str) -> Findings:
    """For values that depend on other random numbers: only whether there is a NaN or an infinity at all."""
    counts = [
        sum(int((~chunk.isfinite()).sum()) for _, (chunk,) in side_by_side(array)) for array in (expected, actual)
    ]
    if bool(counts[0]) == bool(counts[1]):
        return Findings()
    detail = f"eager has {counts[0]} elements that are NaN or infinite, {name} {counts[1]}"
    return Findings([Finding(Kind.NONFINITE, detail, elements=max(counts))])


def compare_across_dtypes(expected: Numbers, actual: Numbers, name: str) -> Findings:
    """Only what no precision explains is a further fault, which an xfail for the dtype must not hide."""
    arrays, worst = (expected, actual), Worst()
    if any(array.dtype.is_complex for array in arrays) or not expected.size:
        return Findings()
    usual = mean_size(expected) if expected.dtype.is_floating_point else 0
    for number, chunks in enumerate(zip(*(array.tensors() for array in arrays), strict=True)):
        first, second = (chunk.double() for chunk in chunks)
        gaps = distance(first, second)
        worst.add(number, gaps > _BEYOND_ANY_PRECISION * (first.abs() + usual), gaps, first, second)
    return Findings([worst.finding(Kind.VALUE, expected.shape, ("eager", name))] if worst.count else [])
