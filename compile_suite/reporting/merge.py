"""Many results files as one, with a warning for whatever is missing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.files.results import Provenance, Results, read_results
from compile_suite.model import Result
from compile_suite.modes.ordering import in_order
from compile_suite.reporting.shards import missing_shards


@dataclass
class Merged:
    cells: list[Result]
    gaps: list[str]
    runs: list[Results] = field(default_factory=list)  # one for each file

    @property
    def core(self) -> dict[str, dict[str, str]]:
        return {torch: operators for run in self.runs for torch, operators in run.core_operators.items()}

    @property
    def provenance(self) -> list[Provenance]:
        return [run.provenance for run in self.runs if run.provenance]

    @property
    def stopped(self) -> bool:
        """A shard is whole in itself, and only a report needs the others."""
        return not all(run.complete for run in self.runs)

    @property
    def green(self) -> bool:
        return bool(self.cells) and not self.gaps and all(cell.ok for cell in self.cells)


def merge(paths: Sequence[Path], read: Callable[[Path], Results] = read_results) -> Merged:
    runs = [read(path) for path in paths]
    cells: dict[object, Result] = {}
    for cell in (cell for run in runs for cell in run.cells):
        # A cell that ran twice counts once, and a green run never hides a red one.
        if (earlier := cells.get((cell.row, cell.mode))) is None or earlier.ok:
            cells[cell.row, cell.mode] = cell
    stopped = [path for path, run in zip(paths, runs, strict=True) if not run.complete]
    gaps = [f"{path} is incomplete: its run stopped early" for path in stopped]
    return Merged(in_order(cells.values()), gaps + missing_shards(runs), runs)
