"""The float64 rule: whether rounding explains a difference that is beyond the tolerance."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch

from compile_suite.comparison.findings import Worst, distance, same, side_by_side
from compile_suite.comparison.structure import broken_structure
from compile_suite.comparison.tolerance import Bounds, lacks_digits
from compile_suite.comparison.trace import Float64Runs, Numbers
from compile_suite.eager.marks import Mark
from compile_suite.model import Kind
from compile_suite.model.comparison import MARGIN, Excuse, Finding, Findings, Want

_LUCK = 16  # a few samples may understate noise by this much
_LOST = 100  # this many times eager's error is lost accuracy; ten times more among a handful of elements
_HANDFUL = 16
_EXCUSE_FOR = {Mark.SCALAR: Excuse.SCALAR, Mark.NUMPY: Excuse.NUMPY, Mark.APPROXIMATE: Excuse.APPROXIMATE}
_MOST_KEPT = 1 << 20  # elements that are read only once


def _largest(like: torch.Tensor, sizes: Iterable[torch.Tensor]) -> torch.Tensor:
    return functools.reduce(torch.maximum, sizes, torch.zeros(like.shape, dtype=torch.float64))


class _Chunk:
    """The same elements in every run."""

    def __init__(self, number: int, columns: list[torch.Tensor], samples: int) -> None:
        self.number = number
        self.eager, self.compiled, self.exact = columns[:3]
        self.samples, self.probes = columns[3 : 3 + samples], columns[3 + samples :]
        self.eager_error = distance(self.eager, self.exact)
        self.spread = _largest(self.exact, (distance(sample, self.exact) for sample in self.samples))
        self.reach = _largest(self.exact, (distance(probe, self.exact) for probe in self.probes))
        pairs = zip(self.probes[::2], self.probes[1::2], strict=False)
        self.jump = _largest(self.exact, (distance(up + down, 2 * self.exact) for up, down in pairs))

    @property
    def shadowed(self) -> list[torch.Tensor]:
        return [self.exact, *self.samples, *self.probes]

    @functools.cached_property
    def meets_infinity(self) -> torch.Tensor:
        """Whether an element is infinite in some float64 runs, and finite in others."""
        runs = torch.stack(self.shadowed)
        return runs.isinf().any(0) & runs.isfinite().any(0)

    @functools.cached_property
    def overshoot(self) -> torch.Tensor:
        """For an element that takes just two values in all other runs, how far outside them the mode is."""
        if self.exact.is_complex():
            return torch.zeros_like(self.spread)
        runs = torch.stack([self.eager, *self.shadowed])
        low, high = runs.aminmax(dim=0)
        is_step = (torch.minimum(runs - low, high - runs) <= (high - low) / 1000).all(0)
        is_step &= torch.maximum(self.spread, self.reach) > (high - low) / 2
        return _finite_size(self.compiled - self.compiled.clamp(low, high)) * is_step


class _Chunks:
    """Several passes over arrays that need not fit in memory."""

    def __init__(self, expected: Numbers, actual: Numbers, runs: Float64Runs) -> None:
        self.count = math.prod(expected.shape)
        self._arrays, self._samples = (expected, actual, runs.exact, *runs.samples, *runs.probes), len(runs.samples)
        self._kept: list[_Chunk] = []
        self._kept = list(self) if self.count <= _MOST_KEPT else []

    def __iter__(self) -> Iterator[_Chunk]:
        read = (_Chunk(number, columns, self._samples) for number, columns in side_by_side(*self._arrays))
        return iter(self._kept or read)

    def measure(self, sizes: Callable[[_Chunk], Iterable[torch.Tensor]]) -> list[_Size]:
        """The root mean square and the largest of each of some non-negative arrays."""
        parts = [[(float(part.norm()), float(part.max())) for part in sizes(chunk)] for chunk in self]
        return [
            _Size(math.hypot(*(norm for norm, _ in column)) / math.sqrt(self.count), max(most for _, most in column))
            for column in zip(*parts, strict=True)
        ]


class _Size(NamedTuple):
    rms: float
    most: float


def _finite_size(values: torch.Tensor) -> torch.Tensor:
    return values.abs().nan_to_num(0, 0, 0)


def _is_few(elements: int, count: int) -> bool:
    return elements <= 2 + count // 200


def judge_floats(
    expected: Numbers, actual: Numbers, runs: Float64Runs, bounds: Bounds, names: tuple[str, ...]
) -> Findings:
    """Accept the mode's numbers if another order of rounding could have given them.

    Eager is one rounding of the mathematics and the mode is another, so each is held against the float64 run. The
    samples say how far rounding moves an element. Its *noise* is the furthest that they or eager land from float64,
    and it is accepted within ``tolerance + 4 * min(16 * its noise, the tensor's largest noise)``. The samples are
    generous in 32 bits. Where both real runs are much quieter on average, that allowance shrinks, to a quarter at most.

    That allowance is wide, because four numbers say little about one element. A whole tensor says much more, so it
    earns no allowance at all if it fails one of three tests:

    - Bias: its RMS error is more than 4 times the RMS noise.
    - Scale: its error is mostly a multiple of the value. Noise averages out of that, and a wrong factor does not.
    - Lost accuracy: its RMS error is 100 times eager's. The samples move the program's inputs too, so for data far
      from zero they show noise that a careful algorithm, such as eager's, does not have.

    Noise describes only smooth functions. Where rounding meets a step, as in ``floor`` or Adam's first update, a tiny
    move has a large effect or none. A pair of probes moves every result by ``+d`` and ``-d``, several times more than
    rounding does. On a smooth function their errors cancel, and across a step they leave its height, the *jump*. An
    element is excused if it is off by no more than twice its own jump. If many are, a probe must also land on each.
    A step is no noise to be multiplied: an element that takes two values in all runs may not lie outside them.

    All of this trusts the float64 run. Where eager is further from it than the samples and probes can explain, one of
    the two is wrong, and the element is held against eager. Only a value that was rounded to 16 bits may then
    still side with float64, since a long 16-bit sum stalls in a way that no sample imitates.

    A NaN or an infinity that only one side has is rounding only if the float64 runs say so. Eager's is an overflow
    that a fused kernel may avoid, unless the program means it, or the true value is itself too large to store.
    """
    chunks = _Chunks(expected, actual, runs)
    rule = _Rule(chunks, bounds, runs.marks)
    values, nonfinite, jumps = Worst(), Worst(), False
    for chunk in chunks:
        wrong, gap = rule.wrong(chunk)
        finite = chunk.eager.isfinite() & chunk.compiled.isfinite()
        nonfinite.add(chunk.number, wrong & ~finite, gap, chunk.eager, chunk.compiled, chunk.exact)
        values.add(chunk.number, wrong & finite, gap, chunk.eager, chunk.compiled, chunk.exact)
        if wrong.any():
            jumps |= bool(MARGIN * chunk.jump.max() >= gap[wrong].min()) or bool(chunk.meets_infinity.any())
    if nonfinite.count:
        finding = nonfinite.finding(Kind.NONFINITE, expected.shape, names)
    elif values.count:
        remarks = [*rule.remarks, _in_words(rule.eager_error, rule.mode_error, names)]
        finding = values.finding(Kind.VALUE, expected.shape, names, f" ({'; '.join(remarks)})")
    elif Excuse.STEP in rule.excuses and (why := broken_structure(expected, actual, runs)):
        for chunk in chunks:
            gap = distance(chunk.eager, chunk.compiled)
            values.add(chunk.number, gap > 0, gap, chunk.eager, chunk.compiled)
        return Findings([values.finding(Kind.VALUE, expected.shape, names, f" ({why})")], Want.RUNS)
    else:
        return Findings([accepted_as(rule.excuses, runs.marks, rule.eager_error, rule.mode_error, names)])
    may_be_steps = not runs.probes or (jumps and _is_few(values.count + nonfinite.count, 20 * chunks.count))
    return Findings([finding], Want.RUNS | Want.PROBES if may_be_steps else Want.RUNS)


def accepted_as(
    used: Iterable[Excuse], marks: Mark, of_eager: float, of_mode: float, names: tuple[str, ...]
) -> Finding:
    """Where the mode's error is like eager's own, what the value met on its way was not needed to excuse it."""
    met = [excuse for mark, excuse in _EXCUSE_FOR.items() if mark in marks and of_mode > MARGIN * of_eager]
    met += [Excuse.CAST] * (Mark.CAST in marks and MARGIN * of_mode < of_eager)
    return Finding(None, _in_words(of_eager, of_mode, names), excuses=(*used, *met) or (Excuse.NOISE,))


def _in_words(of_eager: float, of_mode: float, names: tuple[str, ...]) -> str:
    return f"RMS error against float64: eager {of_eager:.2g}, {names[1]} {of_mode:.2g}"


def _pattern(factor: float, rest: float) -> list[str]:
    """What a wrong factor looks like, if the ``rest`` of the error is too little to be the real story."""
    if rest > abs(factor) / 10:
        return []
    if abs(1 + factor) < 1e-3:
        return ["the whole tensor is about zero"]
    if factor < -1:
        return [f"the whole tensor is {1 + factor:.3g} times the right one"]
    share = f"{abs(factor):.2%}" if abs(factor) >= 1e-3 else f"{abs(factor) * 100:.2g}%"
    return [f"the whole tensor is {share} too {'large' if factor > 0 else 'small'}"]


class _Rule:
    """What the whole tensor says, and from that, which elements are wrong. ``judge_floats`` has the reasoning."""

    def __init__(self, chunks: _Chunks, bounds: Bounds, marks: Mark) -> None:
        self._bounds, self._marks = bounds, marks
        self.excuses: set[Excuse] = set()  # besides noise, those that ``wrong`` has used
        self._held_against = functools.lru_cache(maxsize=1)(self._truth_and_noise)
        eager, mode, self._spread, reach, size = chunks.measure(
            lambda c: (c.eager_error, distance(c.compiled, c.exact), c.spread, c.reach, _finite_size(c.exact))
        )
        self.eager_error, self.mode_error = eager.rms, mode.rms
        # What cancels to noise has no size to scale the tolerance by.
        self._atol = bounds.unscaled_atol if max(eager.rms, self._spread.rms) >= size.rms / 10 else bounds.atol
        tolerance = self._atol + bounds.rtol * size.rms
        self._credible = eager.rms <= tolerance + _LUCK * self._spread.rms + 2 * reach.rms
        self._noise, *roots = chunks.measure(
            lambda c: (
                self._held_against(c)[1],
                *map(torch.sqrt, (c.spread, c.eager_error, distance(c.compiled, c.exact))),
            )
        )
        simulated, *real = (root.rms**2 for root in roots)  # the mean errors, which one wrong element hardly moves
        is_telling = simulated > 0 and chunks.count >= 4 * _HANDFUL and bounds.dtype.itemsize >= 4
        self._realism = min(1.0, max(1 / MARGIN, MARGIN * max(real) / simulated)) if is_telling else 1.0

        self._margin = MARGIN
        error, unflipped, flipped = chunks.measure(self._errors)
        flips = round(flipped.rms**2 * chunks.count)
        allowed = MARGIN * self._noise.rms + tolerance
        self._any_flip_will_do = _is_few(flips, chunks.count) or error.rms <= allowed

        self.remarks = [] if self._credible else ["float64 is too far from eager to excuse anything"]
        factor = self._wrong_factor(chunks, size.rms) if self._credible else 0.0
        if factor:
            rest = math.sqrt(max(0.0, (mode.rms / size.rms) ** 2 - factor**2))
            self.remarks += _pattern(factor, rest - MARGIN * self._noise.rms / size.rms)
        lost = (
            _LOST
            * (10 if chunks.count < _HANDFUL else 1)
            * max(eager.rms, torch.finfo(bounds.dtype).eps / 2 * size.rms)
        )
        # The probes do not move a Python scalar, since both of a pair must see the same real values.
        reached = max(reach.rms, self._spread.rms * (Mark.SCALAR in marks))
        if unflipped.rms > allowed or factor or unflipped.rms > max(lost, MARGIN * reached):
            self._margin = 0

    def wrong(self, chunk: _Chunk) -> tuple[torch.Tensor, torch.Tensor]:
        gap = (chunk.compiled - self._held_against(chunk)[0]).abs()
        excused = self._flipped(chunk, gap)
        if not self._any_flip_will_do:
            misses = [(probe - chunk.compiled).abs() for probe in chunk.probes]
            excused &= functools.reduce(torch.minimum, misses, gap) <= gap / 8
        overflows_too = ~chunk.compiled.isfinite() & same(chunk.compiled, self._as_stored(chunk.exact))
        excused |= self._crosses(chunk)
        accepted = self._is_accepted(chunk, gap, self._margin)
        one_sided = ~same(chunk.eager, chunk.compiled) & ~(chunk.eager.isfinite() & chunk.compiled.isfinite())
        apart = (chunk.compiled - chunk.eager).abs() > self._tolerance(chunk.eager)
        uses = {
            Excuse.STEP: excused & ~accepted,
            Excuse.OVERFLOW: one_sided & ~excused,
            Excuse.STALL: apart & accepted & ~self._is_explained(chunk) & self._sides_with_float64(chunk),
        }
        self.excuses.update(excuse for excuse, elements in uses.items() if elements.any())
        wrong = ~(accepted | excused | overflows_too) | self._misses_an_overflow(chunk, one_sided)
        return wrong | (chunk.overshoot > self._tolerance(chunk.compiled) + chunk.spread / 10), gap

    def _misses_an_overflow(self, chunk: _Chunk, one_sided: torch.Tensor) -> torch.Tensor:
        """The largest finite number is near a true value just beyond it, and yet no rounding of that."""
        for run in chunk.shadowed if one_sided.any() else ():
            one_sided = one_sided & chunk.eager.isinf() & (self._as_stored(run) == chunk.eager)
        return one_sided

    def _crosses(self, chunk: _Chunk) -> torch.Tensor:
        """A step to infinity, as in a mask of logits, has no height. The mode must land where some run does."""
        if not chunk.meets_infinity.any():
            return chunk.meets_infinity
        near = self._tolerance(chunk.compiled) + _LUCK * self._spread.most
        landed = [(run == chunk.compiled) | ((run - chunk.compiled).abs() <= near) for run in chunk.shadowed]
        return chunk.meets_infinity & torch.stack(landed).any(0)

    def _as_stored(self, exact: torch.Tensor) -> torch.Tensor:
        dtype = self._bounds.dtype
        return exact.to(dtype.to_complex() if exact.is_complex() else dtype).to(exact.dtype)

    def _tolerance(self, values: torch.Tensor) -> torch.Tensor:
        return self._atol + self._bounds.rtol * _finite_size(values)

    def _truth_and_noise(self, chunk: _Chunk) -> tuple[torch.Tensor, torch.Tensor]:
        """Each element's true value, as far as it is known, and its noise."""
        trusted = self._is_explained(chunk) | self._sides_with_float64(chunk)
        return chunk.exact.where(trusted, chunk.eager), torch.maximum(chunk.spread, chunk.eager_error * trusted)

    def _is_explained(self, chunk: _Chunk) -> torch.Tensor:
        """Whether rounding or an overflow accounts for eager's distance from float64."""
        explained = self._tolerance(chunk.eager) + _LUCK * self._spread.most + 2 * chunk.reach
        near = chunk.eager_error <= (explained if self._credible else self._tolerance(chunk.eager))
        if Mark.OVERFLOW in self._marks:
            return near & chunk.eager.isfinite() & chunk.exact.isfinite()
        return near & (chunk.exact.isfinite() | ~chunk.eager.isfinite())

    def _sides_with_float64(self, chunk: _Chunk) -> torch.Tensor:
        if not self._marks.may_side_with_float64:
            return torch.zeros(chunk.exact.shape, dtype=torch.bool)
        near = self._tolerance(chunk.exact) + _LUCK * self._spread.most
        return (chunk.exact != 0) & ((chunk.compiled - chunk.exact).abs() <= near)

    def _allowance(self, chunk: _Chunk, margin: float) -> torch.Tensor:
        truth, noise = self._held_against(chunk)
        return self._tolerance(truth) + margin * self._realism * (_LUCK * noise).clamp(max=self._noise.most)

    def _is_accepted(self, chunk: _Chunk, gap: torch.Tensor, margin: float) -> torch.Tensor:
        close = (chunk.compiled - chunk.eager).abs() <= self._tolerance(chunk.eager)
        return same(chunk.eager, chunk.compiled) | close | (gap <= self._allowance(chunk, margin))

    def _flipped(self, chunk: _Chunk, gap: torch.Tensor) -> torch.Tensor:
        beyond = ~self._is_accepted(chunk, gap, MARGIN)
        return beyond & (gap - self._allowance(chunk, MARGIN) <= 2 * chunk.jump)

    def _errors(self, chunk: _Chunk) -> tuple[torch.Tensor, ...]:
        gap = (chunk.compiled - self._held_against(chunk)[0]).abs()
        flipped, error = self._flipped(chunk, gap), _finite_size(gap)
        return error, error * ~flipped, flipped.double()

    def _wrong_factor(self, chunks: _Chunks, size: float) -> float:
        """By how much the mode scales the whole tensor, if rounding cannot have done that; otherwise 0."""
        if not 0 < size < math.inf:
            return 0.0
        rows = []
        for chunk in chunks:
            unit = chunk.exact.nan_to_num(0, 0, 0) / size
            errors = (
                (run - chunk.exact).nan_to_num(0, 0, 0) / size for run in (chunk.compiled, chunk.eager, *chunk.samples)
            )
            rows.append(
                [float(unit.abs().pow(4).sum()), *(float((error * unit.conj()).real.sum()) for error in errors)]
            )
        peakedness, mode, eager, *samples = (math.fsum(column) / chunks.count for column in zip(*rows, strict=True))
        if chunks.count / peakedness < _HANDFUL / 2:  # a few elements carry the tensor, so nothing averages out
            return 0.0
        own = min(abs(mode), abs(mode - eager))
        rest = math.sqrt(max(0.0, (self.mode_error / size) ** 2 - mode**2))
        by_rounding = max(MARGIN * max(map(abs, (eager, *samples))), self._noise.rms / size, rest)
        return mode if own > max(by_rounding, self._bounds.rtol) else 0.0


def judge_small_elements(
    expected: Numbers, actual: Numbers, runs: Float64Runs, bounds: Bounds, names: tuple[str, ...]
) -> Finding | None:
    """Elements that only the absolute tolerance lets pass, though eager and every sample have two digits of them."""
    worst = Worst()
    for chunk in _Chunks(expected, actual, runs):
        gap, size = distance(chunk.compiled, chunk.eager), chunk.exact.abs()
        known = torch.maximum(chunk.eager_error, MARGIN * chunk.spread) <= size / 100
        lost = known & lacks_digits(chunk.eager.abs(), gap, bounds.dtype) & (gap <= bounds.unscaled_atol)
        worst.add(chunk.number, lost, gap / size, chunk.eager, chunk.compiled, chunk.exact)
    return worst.finding(Kind.SMALL_VALUE, expected.shape, names, " (no correct digit)") if worst.count else None
