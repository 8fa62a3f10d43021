"""Where each callable of a replayed library stands, and which graph breaks hold the most of them back."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from compile_suite.model import GraphBreak, Outcome, Result
from compile_suite.model.variation import is_added
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import first_failing_modes, first_failure, in_order
from compile_suite.reporting.text import family_of, plural

GROUPS = FAILING, NOT_COMPILED, PARTLY, WHOLE, NOT_REPLAYED = (
    "wrong or failing",
    "not compiled",
    "partly compiled",
    "whole graph",
    "could not be replayed",
)
_LISTS = {
    "excluded": "excluded",
    "no_tensors": "called only without tensors",
    "only_indirectly": "called only from inside the package",
    "never_called": "never called by any test",
    "never_imported": "modules that no test imported",
}


class Standing(NamedTuple):
    name: str
    family: str
    group: str
    calls: str  # how many were checked, of how many
    backward: bool
    details: list[str]

    def __str__(self) -> str:
        reach = f"{self.calls}, {'with' if self.backward else 'no'} backward"
        return f"{self.name} ({reach})" if self.calls and self.group != NOT_REPLAYED else self.name


class Blocker(NamedTuple):
    found: GraphBreak
    callables: list[str]


def standings(results: Sequence[Result]) -> list[Standing]:
    by_callable: dict[str, list[Result]] = defaultdict(list)
    for result in in_order(results):
        if result.sample:
            by_callable[result.scenario].append(result)
    found = []
    for name, cells in by_callable.items():
        plain = [cell for cell in cells if not is_added(cell.variation)] or cells
        group, details = _classify(plain, cells)
        backward = any(cell.backwards for cell in plain)
        found.append(Standing(name, family_of(cells[0]), group, calls_checked(plain[0]), backward, details))
    return found


def calls_checked(cell: Result) -> str:
    return f"{cell.sample.checked} of {plural(cell.sample.seen, 'call')}" if cell.sample and cell.sample.seen else ""


def _classify(plain: list[Result], cells: list[Result]) -> tuple[str, list[str]]:
    if cell := first_failure(cell for cell in cells if not cell.limits):
        layer = first_failing_modes(cells)[cell.row] + f", with the variation {cell.variation}" * bool(cell.variation)
        known = " (known failure)" if cell.ok else ""
        return FAILING, [f"first failing mode: {layer}{known}", f"{cell.outcome}: {cell.message}", *cell.notes[:1]]
    if gap := next((cell for cell in plain if not cell.outcome.agrees), None):
        return NOT_REPLAYED, [gap.message]
    compiled = [cell for cell in plain if mode_named(cell.mode).compiles]
    if not compiled:
        return NOT_COMPILED, ["no compiled mode was chosen"]
    if cell := next((cell for cell in compiled if cell.outcome is Outcome.FALLBACK), None):
        return NOT_COMPILED, [cell.message, *cell.notes[:1] * cell.recompile_limit_hit]
    return (PARTLY if any(cell.breaks for cell in compiled) else WHOLE), []


def blockers(results: Sequence[Result]) -> list[Blocker]:
    """The break that blocks the most callables comes first."""
    by_place: dict[tuple[str, int, str], Blocker] = {}
    for result in in_order(result for result in results if result.sample and not is_added(result.variation)):
        for found in result.breaks:
            blocker = by_place.setdefault((found.file, found.line, found.id or found.reason), Blocker(found, []))
            if result.scenario not in blocker.callables[-1:]:
                blocker.callables.append(result.scenario)
    return sorted(by_place.values(), key=lambda blocker: -len(blocker.callables))


def unreached(coverage: dict[str, Any]) -> dict[str, list[str]]:
    """The names that became no cell, under a title for each reason."""
    lists = {title: coverage.get(key) for key, title in _LISTS.items()}
    return {title: [*map(str, names)] for title, names in lists.items() if names and isinstance(names, list)}


def lost_calls(coverage: dict[str, Any]) -> list[str]:
    lost = Counter(gap["why"].partition(":")[0] for gap in coverage["not_replayed"])
    return [
        f"{plural(coverage['calls'], 'call')} with tensors seen; {coverage['kept']} kept, "
        f"of which {lost.total()} could not be replayed",
        *(f"  {count} {why}" for why, count in lost.most_common()),
        *(f"not recorded: {plural(count, 'call')} {why}" for why, count in sorted(coverage["not_recorded"].items())),
    ]
