"""Results in the order of the layers."""

from __future__ import annotations

from collections.abc import Iterable

from compile_suite.model import Result
from compile_suite.modes import mode_order


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (result.row, mode_order(result.mode)))


def first_failing_modes(results: Iterable[Result]) -> dict[tuple[str, str, str], str]:
    """The lowest layer that fails, for each row that fails at all."""
    first: dict[tuple[str, str, str], str] = {}
    for result in results:
        for mode, outcome in (*result.beneath.items(), (result.mode, result.outcome)):
            if outcome.fails:
                first[result.row] = min(mode, first.get(result.row, mode), key=mode_order)
    return first


def first_failure(results: Iterable[Result]) -> Result | None:
    """The failing cell in the lowest layer. A still lower one may have been measured only on its behalf."""
    return next((result for result in in_order(results) if result.outcome.fails), None)
