"""What goes into a comparison, and what comes out of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.model.keeping import Arrays
from compile_suite.model.result import Difference, Place

MOST_DIFFERENCES = 20


@dataclass(frozen=True)
class Rules:
    name: str = "compiled"  # what to call the second run
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    exact_strides: tuple[str, ...] = ()  # the beginnings of the paths whose strides must agree, even if not strict
    metadata_only: bool = False
    unrepeatable: frozenset[str] = frozenset()
    narrow: bool = False  # whether the program rounds to 16 bits anywhere
    draws: Path | None = None  # if the runs draw other random numbers: a trace that says what those reach
    unprobed: frozenset[Place] = frozenset()  # the arrays that the edge probes had no room for


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)  # the red ones first
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    accepted: list[str] = field(default_factory=list)  # by the float64 rule
    depths: dict[str, int] = field(default_factory=dict)  # how many observations lead to each, by its label
    left: Arrays = field(default_factory=dict)  # they differ, and their numbers were not kept
    rounded: Arrays = field(default_factory=dict)  # those that the float64 rule is to judge
    unexplained: Arrays = field(default_factory=dict)  # those that it finds wrong, as far as it has been probed
    may_be_steps: bool = False  # the float64 rule left a difference that its edge probes might explain
    poisoned: bool = False  # the second run shows the filling of uninitialised memory

    @property
    def red(self) -> list[Difference]:
        """Without those from a known limit of torch, which say nothing about the rest."""
        return [difference for difference in self.differences if difference.red and not difference.limit]

    @property
    def wanted(self) -> Arrays:
        """The arrays that are left, and might hold the first difference."""
        failing = min(map(self._depth_of, self.red), default=math.inf)
        return {place: extent for place, extent in self.left.items() if extent.depth < failing}

    @property
    def all_notes(self) -> list[str]:
        accepted = [f"accepted by the float64 rule: {first_of(self.accepted, 1)}"] if self.accepted else []
        return [*self.unchecked, *accepted, *self.notes]

    def add(self, later: Comparison) -> None:
        """What a later portion shows. All that is not in numbers it shows again."""
        firsts: dict[object, Difference] = {}
        for found in sorted([*self.differences, *later.differences], key=self._depth_of):
            firsts.setdefault(found.subject, found)
        self.differences = [*firsts.values()]
        self.sort()
        del self.differences[MOST_DIFFERENCES:]
        self.notes += [note for note in later.notes if note not in self.notes]
        self.accepted += later.accepted
        self.left = later.left | self.left

    def sort(self) -> None:
        self.differences.sort(key=lambda difference: (not difference.red, bool(difference.limit)))

    def _depth_of(self, difference: Difference) -> float:
        return self.depths.get(difference.where, math.inf)


def first_of(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
