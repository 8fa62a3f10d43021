"""The support table: what a backend does with each operator in each dtype."""

from __future__ import annotations

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from compile_suite.files.sharing import shareable
from compile_suite.model import Outcome, Result
from compile_suite.model.samples import CONFORMANCE_TIERS
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import column_order
from compile_suite.reporting.merge import Merged
from compile_suite.reporting.text import delegation, plural, printable

RIGHT, WRONG, REFUSED, DELEGATED, NOT_TRIED = STATES = ("right", "wrong", "refused", "delegated", "not tried")
CSV_HEADER = ("operator", "dtype", "mode", "environment", "state", "samples", "detail")
_WORST_FIRST = (WRONG, REFUSED, DELEGATED, RIGHT, NOT_TRIED)  # for an operator that several tiers have


class Support(NamedTuple):
    state: str
    detail: str = ""
    samples: int = 0


@dataclass
class SupportTable:
    """Of one column of the matrix."""

    column: str
    environment: str
    entries: dict[tuple[str, str], Support] = field(default_factory=dict)  # by operator and dtype

    @property
    def title(self) -> str:
        return f"{self.column}, {self.environment}"

    @property
    def dtypes(self) -> list[str]:
        """The most common first."""
        counts = Counter(dtype for _, dtype in self.entries)
        return sorted(counts, key=lambda dtype: (-counts[dtype], dtype))

    def rows(self) -> dict[str, list[Support]]:
        dtypes, absent = self.dtypes, Support(NOT_TRIED, "the run has no such cell")
        operators = sorted({operator for operator, _ in self.entries})
        return {name: [self.entries.get((name, dtype), absent) for dtype in dtypes] for name in operators}

    def total(self) -> str:
        counts = Counter(entry.state for entry in self.entries.values())
        return ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])


def support_tables(cells: Sequence[Result]) -> list[SupportTable]:
    found: dict[tuple[str, str], dict[tuple[str, str], list[Support]]] = defaultdict(lambda: defaultdict(list))
    for cell in sorted(cells, key=lambda cell: (cell.environment, column_order(cell))):
        if cell.source == "conformance" and cell.family in CONFORMANCE_TIERS and mode_named(cell.mode).compiles:
            found[cell.column, cell.environment][cell.function.partition("/")[2], cell.variant].append(support_of(cell))
    return [
        SupportTable(*column, {key: min(tiers, key=_rank) for key, tiers in entries.items()})
        for column, entries in found.items()
    ]


def _rank(support: Support) -> int:
    return _WORST_FIRST.index(support.state)


def support_of(cell: Result) -> Support:
    """It goes by outcomes, so an xfail changes nothing in it."""
    if cell.outcome.fails:
        # A backend that raises has given no answer. One that crashes or hangs has done worse than that.
        shown = next((it for it in cell.parts if it.outcome is not Outcome.ERROR), cell.parts[0])
        if shown.beneath.get("eager"):
            return Support(NOT_TRIED, shown.message)
        failing = f"{len(cell.parts)} of {plural(cell.samples, 'sample')}"
        shared = f", as under torch's own {shown.inherits.get('mode')}" * bool(shown.inherits)
        state = REFUSED if shown.outcome is Outcome.ERROR else WRONG
        return Support(state, f"{failing}{shared}: {shown.message}", cell.samples)
    if cell.outcome is not Outcome.PASS:
        return Support(NOT_TRIED, cell.message)
    if cell.is_delegated:
        return Support(DELEGATED, delegation(cell), cell.samples)
    if cell.escaped_ops:
        return Support(NOT_TRIED, f"it ran outside any graph, at least in part: {', '.join(cell.escaped_ops)}")
    if not (cell.forward_ops or "-" in cell.variant):
        return Support(NOT_TRIED, "no operator reached the backend, since these calls need none")
    return Support(RIGHT, "; ".join(cell.unchecked), cell.samples)


def support_csv(merged: Merged) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(CSV_HEADER)
    for table in support_tables(shareable(merged.cells)):
        for operator, entries in table.rows().items():
            for dtype, (state, detail, samples) in zip(table.dtypes, entries, strict=True):
                row = (operator, dtype, table.column, table.environment, state, str(samples), detail)
                writer.writerow(map(_inert, row))
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would take it for a formula."""
    line = " ".join(printable(text).split())
    return f"'{line}" if line.startswith(("=", "+", "-", "@")) else line
