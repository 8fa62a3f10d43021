"""Whether two arrays of numbers agree: the tolerance of docs/reference/comparison.md, then the float64 rule."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch

from compile_suite.comparison.findings import Finding, Worst, same, side_by_side
from compile_suite.comparison.integers import judge_integers
from compile_suite.comparison.rounding import (
    Bounds,
    Float64Runs,
    judge_floats,
    judge_small_elements,
    lacks_digits,
)
from compile_suite.comparison.trace import Numbers
from compile_suite.model import Kind
from compile_suite.model.comparison import Rules

_RTOL = {torch.float16: 1e-3, torch.bfloat16: 1.6e-2, torch.float32: 1.3e-6, torch.float64: 1e-7}
# Compiling moves arithmetic on Python floats, such as Adam's 1 - beta**step, from float64 to float32.
# No eager run shows that error, so the float64 rule allows for it.
_SCALAR_RTOL = 1e-4


@dataclass
class Findings:
    found: list[Finding] = field(default_factory=list)
    wants_float64: bool = False


def compare_numbers(
    expected: Numbers, actual: Numbers, precision: torch.dtype, rules: Rules, runs: Float64Runs | None
) -> Findings:
    names = ("eager", rules.name, "float64")
    if not (expected.dtype.is_floating_point or expected.dtype.is_complex):
        return Findings([judge_integers(expected, actual, runs, rules.narrow, names)], wants_float64=True)
    total = sum(float(chunk.abs().nan_to_num(0, 0, 0).sum()) for _, (chunk,) in side_by_side(expected))
    bounds, lenient = bounds_for(total / math.prod(expected.shape), precision.to_real(), rules)
    values, nonfinite, zeros, small = Worst(), Worst(), Worst(), False
    for number, (eager, compiled) in side_by_side(expected, actual):
        finite, gap = eager.isfinite() & compiled.isfinite(), (eager - compiled).abs()
        beyond = finite & (gap > bounds.atol + bounds.rtol * eager.abs())
        nonfinite.add(number, ~finite & ~same(eager, compiled), gap, eager, compiled)
        values.add(number, beyond, gap, eager, compiled)
        small |= rules.atol is None and bool((lacks_digits(eager, compiled, precision) & ~beyond).any())
        if not eager.is_complex():
            flipped = (eager == 0) & (compiled == 0) & (eager.signbit() != compiled.signbit())
            zeros.add(number, flipped, gap, eager, compiled)
    findings = Findings(wants_float64=bool(values.count or nonfinite.count or small))
    if runs and (values.count or nonfinite.count):
        findings.found.append(judge_floats(expected, actual, runs, lenient, names))
    elif nonfinite.count:
        findings.found.append(nonfinite.finding(Kind.NONFINITE, expected.shape, names))
    elif values.count:
        remark = f" (rtol {bounds.rtol:.2g}, atol {bounds.atol:.2g})"
        findings.found.append(values.finding(Kind.VALUE, expected.shape, names, remark))
    if runs and small and not any(finding.kind for finding in findings.found):
        findings.found += judge_small_elements(expected, actual, runs, lenient, names)
    if zeros.count:
        findings.found.append(zeros.finding(Kind.SIGNED_ZERO, expected.shape, names))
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


def bounds_for(mean: float, part: torch.dtype, rules: Rules) -> tuple[Bounds, Bounds]:
    """For an array whose elements have this mean size: the tolerance, and the one that the float64 rule uses."""
    is_float8 = part.itemsize == 1  # one step is 6% or more, so only an edge excuses it
    rtol = _RTOL.get(part, 0.0) if rules.rtol is None else rules.rtol
    atol, size = rules.atol, math.inf
    if atol is None:
        atol = 0.0 if is_float8 else 1e-7 if part == torch.float64 else 1e-5
        size = mean
    narrow = rules.narrow or part.itemsize == 2
    plain = Bounds(rtol, atol * min(1.0, size), atol, part, narrow)
    if part == torch.float32 and rules.rtol is None:
        return plain, plain._replace(rtol=_SCALAR_RTOL, atol=min(atol, _SCALAR_RTOL * size))
    return plain, plain
