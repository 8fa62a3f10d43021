"""What goes into a comparison, and what comes out of it."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.model.result import Difference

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


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)  # the red ones first
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    may_be_rounding: bool = False
    may_be_steps: bool = False  # the float64 rule left a difference that its edge probes might explain
    poisoned: bool = False  # the second run shows the filling of uninitialised memory

    @property
    def red(self) -> list[Difference]:
        """Without those from a known limit of torch, which say nothing about the rest."""
        return [difference for difference in self.differences if difference.red and not difference.limit]
