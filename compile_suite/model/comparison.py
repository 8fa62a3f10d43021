"""What goes into a comparison, and what comes out of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compile_suite.model.compiler import Owed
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


@dataclass(frozen=True)
class Rules:
    name: str = "compiled"  # what to call the second run
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    exact_strides: tuple[str, ...] = ()  # the beginnings of the paths whose strides must agree, even if not strict
    owed: Owed = field(default_factory=Owed)
    unrepeatable: frozenset[str] = frozenset()
    narrow: bool = False  # whether the program rounds to 16 bits anywhere
    draws: Path | None = None  # if the runs draw other random numbers: a trace that says what those reach
    noise: Mapping[str, Sequence[Gap]] | None = None  # by path, the gaps that the float64 rule accepted in other calls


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
    accepted: list[str] = field(default_factory=list)  # by the float64 rule
    rounded: set[Place] = field(default_factory=set)  # the arrays that the float64 rule is to judge
    unexplained: set[Place] = field(default_factory=set)  # those that it finds wrong, as far as it has been probed
    gaps: dict[str, Gap] = field(default_factory=dict)  # under ``Rules.noise``, of the arrays beyond the tolerance
    may_be_steps: bool = False  # the float64 rule left a difference that its edge probes might explain
    poisoned: bool = False  # the second run shows the filling of uninitialised memory

    @property
    def red(self) -> list[Difference]:
        """Without those from a known limit of torch, which say nothing about the rest."""
        return [difference for difference in self.differences if difference.red and not difference.limit]

    @property
    def all_notes(self) -> list[str]:
        accepted = [f"accepted by the float64 rule: {first_of(self.accepted, 1)}"] if self.accepted else []
        return [*self.unchecked, *accepted, *self.notes]


def first_of(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
