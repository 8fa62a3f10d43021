"""Whether two arrays of numbers agree: the tolerance, then the float64 rule. docs/comparison.md states both."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import torch

from compile_suite.comparison.trace import CHUNK, Numbers
from compile_suite.model import Kind

_RTOL = {torch.float16: 1e-3, torch.bfloat16: 1.6e-2, torch.float32: 1.3e-6, torch.float64: 1e-7}
# Compiling moves arithmetic on Python floats, such as Adam's 1 - beta**step, from float64 to float32.
# No eager run shows that error, so the float64 rule allows for it.
_SCALAR_RTOL = 1e-4
_MARGIN = 4  # compiled may be this many times further from float64 than rounding noise is
_LUCK = 16  # a few samples may understate one element's noise by this much


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None


@dataclass
class Finding:
    kind: Kind | None  # None where the float64 rule accepted a difference
    detail: str
    actual: complex = 0
    elements: int = 0
    gap: float | None = None


class _Worst:
    """Counts the offending elements, and keeps the one that offends most."""

    def __init__(self) -> None:
        self.count = 0
        self._worst: tuple[float, int, list[complex]] = (-1.0, 0, [])

    def add(self, chunk: int, offending: torch.Tensor, size: torch.Tensor, *columns: torch.Tensor) -> None:
        if count := int(offending.sum()):
            self.count += count
            sizes = size.double().nan_to_num(math.inf, math.inf).masked_fill(~offending, -1)
            index = int(sizes.argmax())
            if sizes[index] > self._worst[0]:
                self._worst = (float(sizes[index]), chunk * CHUNK + index, [c[index].item() for c in columns])

    def finding(self, kind: Kind, shape: tuple[int, ...], names: tuple[str, ...], remark: str = "") -> Finding:
        _, flat, values = self._worst
        shown = ", ".join(f"{name} {_shown(value)}" for name, value in zip(names, values, strict=False))
        place = [int(index) for index in numpy.unravel_index(flat, shape)]
        count = f"{self.count} of {math.prod(shape)} elements, worst at {place}: " if shape else ""
        gap = float(abs(values[0] - values[1]))
        return Finding(kind, count + shown + remark, values[1], self.count, gap if math.isfinite(gap) else None)


def _shown(value: complex) -> str:
    return f"{value:.9g}" if isinstance(value, (float, complex)) else str(value)


def _widened(*arrays: Numbers) -> Iterator[tuple[int, list[torch.Tensor]]]:
    for number, chunks in enumerate(zip(*(array.tensors() for array in arrays), strict=True)):
        dtype = chunks[0].dtype
        wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
        yield number, [chunk.to(wide) for chunk in chunks]


def _same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    if first.is_complex():
        return _same(first.real, second.real) & _same(first.imag, second.imag)
    return (first == second) | (first.isnan() & second.isnan())


def _distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Zero where either is not finite."""
    return (first - second).abs().nan_to_num(0, 0, 0)


def _bounds(expected: Numbers, precision: torch.dtype, tolerance: Tolerance) -> tuple[float, float, float]:
    """The relative tolerance, the absolute one, and the size by which a small tensor scales that down."""
    part = precision.to_real()
    rtol = _RTOL.get(part, 2 * torch.finfo(part).eps) if tolerance.rtol is None else tolerance.rtol
    if tolerance.atol is not None:
        return rtol, tolerance.atol, math.inf
    atol = 1e-7 if part == torch.float64 else 1e-5
    total = sum(float(chunk.abs().nan_to_num(0, 0, 0).sum()) for _, (chunk,) in _widened(expected))
    return rtol, atol, total / math.prod(expected.shape)


def compare_numbers(
    expected: Numbers,
    actual: Numbers,
    precision: torch.dtype,
    tolerance: Tolerance,
    references: list[Numbers],
    name: str,
) -> list[Finding]:
    """``references`` is empty, or the float64 run followed by its runs with simulated rounding."""
    if all(first == second for first, second in zip(expected.chunks(), actual.chunks(), strict=True)):
        return []
    names = ("eager", name, "float64")
    if not (expected.dtype.is_floating_point or expected.dtype.is_complex):
        return _compare_exactly(expected, actual, references, names)
    rtol, plain_atol, size = _bounds(expected, precision, tolerance)
    atol = plain_atol * min(1.0, size)
    values, nonfinite, zeros = _Worst(), _Worst(), _Worst()
    for number, (eager, compiled) in _widened(expected, actual):
        finite, gap = eager.isfinite() & compiled.isfinite(), (eager - compiled).abs()
        nonfinite.add(number, ~finite & ~_same(eager, compiled), gap, eager, compiled)
        values.add(number, finite & (gap > atol + rtol * eager.abs()), gap, eager, compiled)
        if not eager.is_complex():
            flipped = (eager == 0) & (compiled == 0) & (eager.signbit() != compiled.signbit())
            zeros.add(number, flipped, gap, eager, compiled)
    findings = []
    if references and (values.count or nonfinite.count):
        bounds = rtol, plain_atol, atol
        if precision.to_real() == torch.float32 and tolerance.rtol is None:
            bounds = _SCALAR_RTOL, plain_atol, min(plain_atol, _SCALAR_RTOL * size)
        findings.append(_judge_by_float64(expected, actual, references, bounds, names))
    elif nonfinite.count:
        findings.append(nonfinite.finding(Kind.NONFINITE, expected.shape, names))
    elif values.count:
        findings.append(values.finding(Kind.VALUE, expected.shape, names, f" (rtol {rtol:.2g}, atol {atol:.2g})"))
    if zeros.count:
        findings.append(zeros.finding(Kind.SIGNED_ZERO, expected.shape, names))
    return findings


def _compare_exactly(
    expected: Numbers, actual: Numbers, references: list[Numbers], names: tuple[str, ...]
) -> list[Finding]:
    wrong, excused = _Worst(), 0
    for number, (eager, compiled, *others) in _widened(expected, actual, *references):
        offending = differing = eager != compiled
        for other in others:  # such as an argmax between two values that rounding can reorder
            offending = offending & (other != compiled)
        excused += int((differing & ~offending).sum())
        wrong.add(number, offending, (eager.double() - compiled.double()).abs(), eager, compiled)
    if wrong.count:
        return [wrong.finding(Kind.VALUE, expected.shape, names)]
    return [Finding(None, f"{excused} discrete values take what float64 or another rounding gives")] * bool(excused)


def _judge_by_float64(
    expected: Numbers,
    actual: Numbers,
    references: list[Numbers],
    bounds: tuple[float, float, float],
    names: tuple[str, ...],
) -> Finding:
    def with_noise() -> Iterator[tuple[int, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]]:
        for number, (eager, compiled, exact, *rounded) in _widened(expected, actual, *references):
            noise = _distance(eager, exact)
            for sample in rounded:
                noise = torch.maximum(noise, _distance(sample, exact))
            yield number, eager, compiled, exact, noise

    loudest, norms = 0.0, [0.0] * 4
    for _, eager, compiled, exact, noise in with_noise():
        loudest = max(loudest, float(noise.max()))
        parts = (noise, _distance(eager, exact), _distance(compiled, exact), exact.abs().nan_to_num(0, 0, 0))
        norms = [math.hypot(norm, float(part.norm())) for norm, part in zip(norms, parts, strict=True)]
    noise_rms, eager_rms, compiled_rms, size = (norm / math.sqrt(math.prod(expected.shape)) for norm in norms)
    rtol, plain_atol, scaled_atol = bounds
    atol = plain_atol if noise_rms >= size / 10 else scaled_atol  # what cancels to noise has no size to scale by
    biased = compiled_rms > _MARGIN * noise_rms + atol + rtol * size

    values, nonfinite = _Worst(), _Worst()
    for number, eager, compiled, exact, noise in with_noise():
        close = _same(eager, compiled) | (_distance(eager, compiled) <= atol + rtol * eager.abs()) & (
            eager.isfinite() & compiled.isfinite()
        )
        gap = (compiled - exact).abs()
        allowed = atol + rtol * exact.abs() + (0 if biased else _MARGIN) * (_LUCK * noise).clamp(max=loudest)
        overflows_too = ~compiled.isfinite() & _same(compiled, exact.to(expected.dtype).to(exact.dtype))
        wrong = ~close & ~(exact.isfinite() & (gap <= allowed)) & ~overflows_too
        finite = eager.isfinite() & compiled.isfinite()
        nonfinite.add(number, wrong & ~finite, gap, eager, compiled, exact)
        values.add(number, wrong & finite, gap, eager, compiled, exact)
    errors = f"RMS error against float64: eager {eager_rms:.2g}, {names[1]} {compiled_rms:.2g}"
    if nonfinite.count:
        return nonfinite.finding(Kind.NONFINITE, expected.shape, names)
    if values.count:
        return values.finding(Kind.VALUE, expected.shape, names, f" ({errors})")
    return Finding(None, errors)
