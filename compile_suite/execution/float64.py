"""The runs that the float64 rule needs. They are made only while they might help, and serve every mode. No torch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from compile_suite.execution.activity import doing
from compile_suite.execution.runs import Runs
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Mode, Place
from compile_suite.model.comparison import Comparison, Keeping, Want, Witnesses

# How many runs there are after each round.
_SAMPLES = (0, 1, 3)
_PROBE_PAIRS = (2, 4, 8)
_SPARE = 2 << 20  # bytes that a run keeps unasked, for the other modes


def float64(seed: int, sign: int = 0, keeps_casts: bool = False) -> Mode:
    arguments = (seed, sign, keeps_casts)
    return Mode("float64", "compile_suite.comparison.shadows:Float64", arguments=arguments, compiles=False)


@dataclass
class _Row:
    """Runs that keep the same arrays, and stop after the same number of observations."""

    phrase: str
    modes: list[Mode]
    stems: list[Path] = field(default_factory=list)
    places: frozenset[Place] = frozenset()
    depth: int | None = None
    are_whole: bool = True

    def serves(self, places: frozenset[Place], depth: int | None) -> bool:
        is_deep_enough = not self.depth or bool(depth and depth <= self.depth)
        return bool(self.stems) and is_deep_enough and (self.are_whole or places <= self.places)


class Float64Rule:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._coarse: set[str] = set()
        self.has_narrow_backward = False
        pairs = range(1, _PROBE_PAIRS[-1] + 1)
        self._exact = _Row("the float64 run", [float64(0)])
        self._samples = _Row("noisy run {} of at most {}", [float64(seed + 1) for seed in range(_SAMPLES[-1])])
        self._with_casts = _Row("the float64 run that keeps casts", [float64(0, keeps_casts=True)])
        self._probes = _Row("edge probe {} of at most {}", [float64(seed, sign) for seed in pairs for sign in (1, -1)])

    def judge(self, mode: Mode, stem: Path, against: Path, first: Comparison, depth: int | None = None) -> Comparison:
        """The comparison once rounding has had its say. For a run that stopped after ``depth`` observations, so far."""
        comparison = first

        def runs(count: int, row: _Row) -> list[Path]:
            return self._first(count, row, comparison.unsettled, depth, _SPARE) if count else []

        def judged(witnesses: Witnesses) -> Comparison:
            return self._runs.compare(mode, stem, against, witnesses, after=comparison)

        try:
            witnesses = Witnesses(exact := runs(1, self._exact))
            for count in _SAMPLES:
                if comparison.wants:
                    comparison = judged(witnesses := Witnesses([*exact, *runs(count, self._samples)]))
            for pairs in (*_PROBE_PAIRS, 0):  # a value that probes bring to light may want the casts too
                if Want.CASTS in comparison.wants:
                    comparison = judged(witnesses := witnesses._replace(with_casts=runs(1, self._with_casts)))
                if pairs and Want.PROBES in comparison.wants:
                    comparison = judged(witnesses := witnesses._replace(probes=runs(2 * pairs, self._probes)))
        except Lost as lost:
            return replace(comparison, notes=[*comparison.notes, f"the float64 rule could not be applied: {lost}"])
        comparison.notes += [f"{fact} here, and the float64 rule allows for that" for fact in sorted(self._coarse)]
        return comparison

    def exact_twice(self, places: Iterable[Place]) -> tuple[Path, Path]:
        """Two separate runs without simulated rounding."""
        again = _Row(self._exact.phrase, self._exact.modes)
        return self._first(1, self._exact, places)[0], self._first(1, again, places)[0]

    def _first(
        self, count: int, row: _Row, places: Iterable[Place], depth: int | None = None, spare: int = 0
    ) -> list[Path]:
        if not row.serves(places := frozenset(places), depth):
            self._runs.discard(*row.stems)
            row.stems, row.places, row.depth, row.are_whole = [], frozenset(), depth, True
        row.places |= places
        for mode in row.modes[len(row.stems) : count]:
            with doing(row.phrase.format(len(row.stems) + 1, len(row.modes))):
                stem = self._runs.new_stem()
                recording = self._runs.make(mode, stem, depth=row.depth, keeping=Keeping(row.places, spare))
            if recording.invalid:
                raise Broken(recording.invalid)
            self._coarse |= recording.traits.coarse
            self.has_narrow_backward |= recording.traits.has_narrow_backward
            row.stems.append(stem)
            row.are_whole &= recording.is_whole
        return row.stems[:count]
