"""Many results files as one, with a warning for whatever is missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compile_suite.files.results import read_results
from compile_suite.model import Result
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import in_order


@dataclass
class Merged:
    cells: list[Result]
    gaps: list[str]

    @property
    def green(self) -> bool:
        return bool(self.cells) and not self.gaps and all(cell.ok for cell in self.cells)


def merge(paths: Sequence[Path]) -> Merged:
    cells: dict[object, Result] = {}
    gaps = []
    shards: dict[tuple[int, str], set[int]] = defaultdict(set)
    empty: set[tuple[int, int]] = set()
    for path in paths:
        results = read_results(path)
        if not results.complete:
            gaps.append(f"{path} is incomplete: its run stopped early")
        if results.shard and not results.cells:
            empty.add((results.shard.count, results.shard.index))
        for cell in results.cells:
            if results.shard and not mode_named(cell.mode).opt_in:  # few scenarios opt in, so a shard may have none
                shards[results.shard.count, f"{cell.mode} on {cell.environment}"].add(results.shard.index)
            # A cell that ran twice counts once, and a green run never hides a red one.
            if (earlier := cells.get((cell.row, cell.mode))) is None or earlier.ok:
                cells[cell.row, cell.mode] = cell
    missing: dict[str, list[str]] = defaultdict(list)
    for (count, column), present in sorted(shards.items()):
        for index in range(1, min(count, 10_000) + 1):
            if index not in present and (count, index) not in empty:
                missing[f"{index}/{count}"].append(column)
    gaps += [f"shard {shard} is missing for {', '.join(columns)}" for shard, columns in missing.items()]
    return Merged(in_order(cells.values()), gaps)
