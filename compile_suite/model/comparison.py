"""What goes into a comparison, and what comes out of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from compile_suite.model.result import Difference


@dataclass(frozen=True)
class Rules:
    name: str = "compiled"  # what to call the second run
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    metadata_only: bool = False
    unrepeatable: frozenset[str] = frozenset()


@dataclass
class Comparison:
    differences: list[Difference] = field(default_factory=list)  # the red ones first
    notes: list[str] = field(default_factory=list)
    may_be_rounding: bool = False
    poisoned: bool = False  # the second run shows the filling of uninitialised memory

    @property
    def red(self) -> list[Difference]:
        return [difference for difference in self.differences if difference.red]
