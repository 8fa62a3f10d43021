"""The replay summary: one line for each public callable, and every gap counted."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from compile_suite.model import Outcome, Result
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import first_failing_modes, first_failure, in_order
from compile_suite.reporting.text import plural, printable

_GROUPS = ("wrong or failing", "not compiled", "partly compiled", "whole graph", "could not be replayed")
_LISTS = {
    "no_tensors": "called only without tensors",
    "only_indirectly": "called only from inside the package",
    "never_called": "never called by any test",
    "never_imported": "modules that no test imported",
}
_MOST_NAMES = 40


def _classify(cells: list[Result]) -> tuple[str, list[str]]:
    if cell := first_failure(cells):
        layer = first_failing_modes(cells)[cell.row]
        known = " (known failure)" if cell.ok else ""
        return "wrong or failing", [
            f"first failing mode: {layer}{known}",
            f"{cell.outcome}: {cell.message}",
            *cell.notes[:1],
        ]
    if gap := next((cell for cell in cells if not cell.outcome.agrees), None):
        return "could not be replayed", [gap.message]
    cell = next((cell for cell in cells if mode_named(cell.mode).compiles), cells[0])
    breaks = [f"break in {found.package}: {found}" for found in cell.breaks]
    if cell.outcome is Outcome.FALLBACK or not cell.graphs:
        return "not compiled", breaks or [cell.message or "no compiled mode was chosen"]
    return ("partly compiled", breaks) if breaks else ("whole graph", [])


def _names(names: list[str], verbose: bool) -> Iterator[str]:
    shown = names if verbose else names[:_MOST_NAMES]
    yield from (f"  {name}" for name in shown)
    if len(names) > len(shown):
        yield f"  and {len(names) - len(shown)} more; -v lists them"


def replay_summary(results: Sequence[Result], coverage: dict[str, Any], verbose: bool) -> str:
    by_callable: dict[str, list[Result]] = defaultdict(list)
    for result in in_order(results):
        by_callable[result.scenario].append(result)
    groups: dict[str, dict[str, list[str]]] = {name: {} for name in _GROUPS}
    for name, cells in by_callable.items():
        group, details = _classify(cells)
        groups[group][name] = details
    lines = []
    for group, members in groups.items():
        lines.append(f"{group}: {len(members)}")
        if group == "whole graph":
            lines += _names(list(members), verbose)
            continue
        for name, details in members.items():
            lines += [f"  {name}", *(f"      {detail}" for detail in details)]
    for key, title in _LISTS.items():
        if coverage[key] or key == "never_called":
            lines += [f"{title}: {len(coverage[key])}", *_names(coverage[key], verbose)]
    lost = Counter(gap["why"].partition(":")[0] for gap in coverage["not_replayed"])
    lines += [
        "",
        f"{plural(coverage['calls'], 'call')} with tensors seen; {coverage['kept']} distinct ones kept under the caps, "
        f"of which {lost.total()} could not be replayed",
        *(f"  {count} {why}" for why, count in lost.most_common()),
        *(f"not recorded: {plural(count, 'call')} {why}" for why, count in sorted(coverage["not_recorded"].items())),
    ]
    return printable("\n".join(lines))
