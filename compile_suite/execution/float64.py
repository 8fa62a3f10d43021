"""The runs that the float64 rule needs. They are made only while they might help, and serve every mode. No torch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from compile_suite.execution.activity import doing
from compile_suite.execution.runs import Runs
from compile_suite.isolation.process import Broken, Lost
from compile_suite.model import Mode, Place
from compile_suite.model.comparison import Comparison, Keeping

_SAMPLES = 4  # one exact, and three with simulated rounding
_PROBE_PAIRS = (2, 4, 8)  # how many there are after each round
_SPARE = 2 << 20  # bytes that a run keeps unasked, for the other modes


def float64(seed: int, sign: int = 0) -> Mode:
    return Mode("float64", "compile_suite.comparison.shadows:Float64", arguments=(seed, sign), compiles=False)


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
        pairs = range(1, _PROBE_PAIRS[-1] + 1)
        self._samples = _Row("float64 run {} of {}", [float64(seed) for seed in range(_SAMPLES)])
        self._probes = _Row("edge probe {} of at most {}", [float64(seed, sign) for seed in pairs for sign in (1, -1)])

    def judge(self, mode: Mode, stem: Path, against: Path, first: Comparison, depth: int | None = None) -> Comparison:
        """The comparison once rounding has had its say. For a run that stopped after ``depth`` observations, so far."""
        comparison = first
        try:
            samples = self._first(_SAMPLES, self._samples, first.rounded, depth, _SPARE)
            comparison = self._runs.compare(mode, stem, against, samples)
            probed = comparison.unexplained
            for pairs in _PROBE_PAIRS:
                if comparison.may_be_steps:
                    probes = self._first(2 * pairs, self._probes, probed, depth, _SPARE)
                    comparison = self._runs.compare(mode, stem, against, samples, probes)
        except Lost as lost:
            return replace(comparison, notes=[*comparison.notes, f"the float64 rule could not be applied: {lost}"])
        comparison.notes += [f"{fact} here, and the float64 rule allows for that" for fact in sorted(self._coarse)]
        return comparison

    def exact_twice(self, places: Iterable[Place]) -> tuple[Path, Path]:
        """Two separate runs without simulated rounding."""
        again = _Row(self._samples.phrase, self._samples.modes)
        return self._first(1, self._samples, places)[0], self._first(1, again, places)[0]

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
            self._runs.narrow |= recording.traits.narrow
            self._coarse |= recording.traits.coarse
            row.stems.append(stem)
            row.are_whole &= recording.is_whole
        return row.stems[:count]
