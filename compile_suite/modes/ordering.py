"""Results in the order of the layers."""

from __future__ import annotations

from collections.abc import Iterable

from compile_suite.model import Result
from compile_suite.model.result import Row
from compile_suite.model.variation import variation_order
from compile_suite.modes import mode_order


def in_order(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda result: (result.scenario, result.device, result.torch, column_order(result)))


def column_order(result: Result) -> tuple[tuple[int, str], tuple[int, str]]:
    return (variation_order(result.variation), mode_order(result.mode))


def first_failing_modes(results: Iterable[Result]) -> dict[Row, str]:
    """The lowest layer that fails, for each row that fails at all."""
    first: dict[Row, str] = {}
    for result in results:
        for mode, outcome in (*result.beneath.items(), (result.mode, result.outcome)):
            if outcome.fails:
                first[result.row] = min(mode, first.get(result.row, mode), key=mode_order)
    return first


def first_failure(results: Iterable[Result]) -> Result | None:
    """The failing cell in the lowest layer. A still lower one may have been measured only on its behalf."""
    return next((result for result in in_order(results) if result.outcome.fails), None)
