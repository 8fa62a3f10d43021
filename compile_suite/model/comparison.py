"""What goes into a comparison, and what comes out of it."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compile_suite.model.compiler import Owed
from compile_suite.model.outcome import Kind
from compile_suite.model.result import Difference, Place

MOST_DIFFERENCES = 20
MARGIN = 4  # the mode may be this many times further from float64 than rounding noise is


class Gap(NamedTuple):
    """How far two arrays are apart."""

    rms: float
    relative_rms: float
    relative_worst: float

    def is_like(self, rounding: Gap) -> bool:
        return all(own <= MARGIN * other for own, other in zip(self, rounding, strict=True))


class Excuse(enum.Enum):
    """Why a difference beyond the tolerance is no fault. docs/explanation/float64.md defines each."""

    NOISE = "rounding noise"
    STEP = "rounding at a step"
    TIE = "a near tie"
    OVERFLOW = "an overflow that float64 confirms"
    STALL = "16-bit precision that eager loses"
    CAST = "a dropped cast that only adds precision"
    SCALAR = "a power of a step count in float32"
    NUMPY = "rounding inside numpy"
    APPROXIMATE = "an approximation near zero"


class Want(enum.Flag):
    """The further runs that might yet excuse a difference."""

    NOTHING = 0
    RUNS = enum.auto()  # the exact run, and then those with simulated rounding
    CASTS = enum.auto()  # one that keeps the program's casts
    PROBES = enum.auto()


@dataclass
class Finding:
    kind: Kind | None  # None where the float64 rule accepted a difference
    detail: str
    actual: complex = 0
    elements: int = 0
    gap: float | None = None
    excuses: Sequence[Excuse] = ()


@dataclass
class Findings:
    """All that there is to say about two arrays."""

    found: list[Finding] = field(default_factory=list)
    wants: Want = Want.NOTHING


class Witnesses(NamedTuple):
    """The float64 runs of a program."""

    samples: Sequence[Path] = ()  # the exact run, and then those with simulated rounding
    with_casts: Sequence[Path] = ()
    probes: Sequence[Path] = ()  # in pairs


@dataclass(frozen=True)
class Rules:
    name: str = "compiled"  # what to call the second run
    rtol: float | None = None
    atol: float | None = None
    least_atol: float = 0  # however small the values are
    strict: bool = False
    exact_strides: tuple[str, ...] = ()  # the beginnings of the paths whose strides must agree, even if not strict
    owed: Owed = field(default_factory=Owed)
    unrepeatable: frozenset[str] = frozenset()
    settled: Mapping[Place, Findings] = field(default_factory=dict)  # by an earlier comparison of the same runs
    draws: Path | None = None  # if the runs draw other random numbers: a trace that says what those reach
    noise: Mapping[str, Sequence[Gap]] | None = None  # by path, the gaps that the float64 rule accepted in other calls
    measures_all: bool = False  # with ``noise``: whether to measure the gaps within the tolerance too


@dataclass(frozen=True)
class Keeping:
    """Which numbers of a run go to disk. By default all do."""

    only: frozenset[Place] | None = None  # if set, the rest is not even read
    spare: int = 0  # bytes for the rest all the same, so that a small run serves other questions too


NOTHING = Keeping(only=frozenset())


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)  # the red ones first
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    uncompared: dict[str, dict[str, None]] = field(default_factory=dict)  # behind some of those: by reason, the paths
    accepted: dict[Excuse, list[str]] = field(default_factory=dict)  # by the float64 rule
    settled: dict[Place, Findings] = field(default_factory=dict)  # the arrays on which no further run has a say
    unsettled: set[Place] = field(default_factory=set)
    wants: Want = Want.NOTHING
    gaps: dict[str, Gap] = field(default_factory=dict)  # under ``Rules.noise``, of the arrays beyond the tolerance
    tolerated: dict[str, Gap] = field(default_factory=dict)  # under ``Rules.measures_all``, of the others
    poisoned: bool = False  # the second run shows the filling of uninitialised memory
    steps: list[str] = field(default_factory=list)  # the labels of the observations, in their order
    of_ranks: list[Comparison] = field(default_factory=list)  # those that it was merged from

    @property
    def red(self) -> list[Difference]:
        """Without those from a known limit of torch, which say nothing about the rest."""
        return [difference for difference in self.differences if difference.red and not difference.limit]

    def shorten(self) -> None:
        """No kind is lost, since an xfail excuses only those that it names."""
        kept, rest = self.differences[:MOST_DIFFERENCES], self.differences[MOST_DIFFERENCES:]
        shown = {(it.kind, it.limit) for it in kept if it.red}
        further = {(it.kind, it.limit): it for it in reversed(rest) if it.red and (it.kind, it.limit) not in shown}
        self.differences = [*kept, *reversed(further.values())]

    @property
    def all_notes(self) -> list[str]:
        used = ((excuse, self.accepted[excuse]) for excuse in Excuse if excuse in self.accepted)
        accepted = (f"accepted by the float64 rule, as {excuse.value}: {first_of(it, 1)}" for excuse, it in used)
        return [*self.unchecked, *accepted, *self.notes]


def first_of(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
