"""A summary that fits a CI job's page."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from compile_suite.files.sharing import shareable
from compile_suite.model import Result
from compile_suite.modes.ordering import first_failing_modes
from compile_suite.reporting.cost import cost_table
from compile_suite.reporting.coverage import AGREED, DELEGATED, STATES, Coverage, coverages
from compile_suite.reporting.facts import facts_of, origins, remarks_on
from compile_suite.reporting.library import FAILING, NOT_COMPILED, NOT_REPLAYED, PARTLY, WHOLE, blockers, standings
from compile_suite.reporting.merge import Merged
from compile_suite.reporting.support import SupportTable, support_tables
from compile_suite.reporting.text import family_table, headline, markdown, plural, printable, totals

# GitHub drops a job summary of more than 1 MiB.
_MOST_ROWS = 200
_MOST_CALLABLES = 2000
_MOST_FOLDED = 25
_MOST_CHARACTERS = 300


def _table(header: list[str], rows: list[list[str]], most: int = _MOST_ROWS) -> list[str]:
    def line(row: list[str]) -> str:
        return "| " + " | ".join(markdown(text[:_MOST_CHARACTERS]) for text in row) + " |"

    more = ["", f"And {len(rows) - most} more rows, which the HTML report has."] if len(rows) > most else []
    return ["", line(header), "|" + "---|" * len(header), *map(line, rows[:most]), *more]


def _folded(title: str, entries: Sequence[str]) -> list[str]:
    summary = re.sub(r"[^\w ./:+-]", lambda found: f"&#{ord(found[0])};", printable(title))  # it stands in raw HTML
    items = [f"- {markdown('; '.join(entry[:_MOST_CHARACTERS].splitlines()))}" for entry in entries[:_MOST_FOLDED]]
    more = [f"- And {len(entries) - len(items)} more, which the HTML report has."] * (len(entries) > len(items))
    return [
        "",
        f"<details><summary>{summary}</summary>",
        "",
        *items,
        *more,
        "",
        "</details>",
    ]


def _library(cells: list[Result]) -> list[str]:
    """The tables that a library can publish."""
    found, titles = standings(cells), {WHOLE: WHOLE, PARTLY: PARTLY, NOT_COMPILED: NOT_COMPILED, FAILING: "failing"}
    titles[NOT_REPLAYED] = NOT_REPLAYED
    families = [(name, [it for it in found if it.family == name]) for name in sorted({it.family for it in found})]
    counts = [
        [name, *(str(sum(it.group == group for it in members)) for group in titles)]
        for name, members in families + [("total", found)] * (len(families) > 1)
    ]
    rows = [[it.name, titles[it.group], it.calls, "yes" if it.backward else "no"] for it in found]
    lines = ["", "### Callables under torch.compile", *_table(["module", *titles.values()], counts)]
    lines += _table(["callable", "status", "checked", "backward"], rows, _MOST_CALLABLES)
    if breaks := [[str(len(names)), str(it), it.test, it.link] for it, names in blockers(cells)]:
        lines += ["", "### Graph breaks", *_table(["callables blocked", "break", "met by", "torch's page"], breaks)]
    return lines


def _operators(found: list[Coverage]) -> list[str]:
    """The totals, and a row for each operator that has cells or a reason to show. The rest are folded lists."""
    folded = (AGREED, DELEGATED)
    totals = [[it.column, *(str(len(it.operators(state, core_only=True))) for state in STATES)] for it in found]
    lines = ["", "### ATen operators", *_table(["core set", *STATES], totals)]
    rows = [
        [name, "yes" if name in it.core else "no", it.column, state, ", ".join(it.cells_of(name)) or it.why_not(name)]
        for state in STATES
        if state not in folded
        for it in found
        for name in it.operators(state)
    ]
    lines += _table(["operator", "core", "column", "state", "cells, or why"], rows) if rows else []
    for it, state in itertools.product(found, folded):
        if names := markdown(", ".join(it.operators(state))):
            title = f"{state.capitalize()} in {markdown(it.column)}"
            lines += ["", f"<details><summary>{title}</summary>", "", names, "", "</details>"]
    return lines


def _support(table: SupportTable) -> list[str]:
    rows = [[name, *(entry.state for entry in entries)] for name, entries in table.rows().items()]
    lines = ["", f"### Support in {markdown(table.title)}", "", table.total()]
    return lines + _table(["operator", *table.dtypes], rows, _MOST_CALLABLES)


def render_markdown(merged: Merged) -> str:
    cells = shareable(merged.cells)
    red = [cell for cell in cells if not cell.ok]
    state = "green" if merged.green else "red" if red else "incomplete"
    lines = [f"## compile-suite: {state}", "", f"{plural(len(cells), 'cell')}: {totals(cells) or 'nothing ran'}"]
    for gap in merged.gaps[:_MOST_ROWS]:
        lines += ["", f"> **Warning:** {markdown(gap)}"]
    lines += [line for origin in origins(merged.provenance)[:_MOST_ROWS] for line in ("", markdown(origin))]
    if cells:
        header, *rows = family_table(cells)
        lines += _table(header, rows)
    if costs := cost_table(cells):
        lines += ["", "### Speed", *_table(costs[0], costs[1:])]
    for title, entries in remarks_on(cells):
        lines += [
            "",
            f"**Note:** {markdown(title)}",
            *(_folded(plural(len(entries), "item"), entries) if entries else []),
        ]
    if any(run.replay for run in merged.runs):
        lines += _library(cells)
    lines += [line for table in support_tables(cells) for line in _support(table)]
    if found := coverages(cells, merged.core):
        lines += _operators(found)
    if red:
        first = first_failing_modes(cells)
        rows = [[c.scenario, c.column, c.environment, first.get(c.row, "-"), headline(c), c.rerun] for c in red]
        lines += ["", "### Red cells"]
        lines += _table(["scenario", "mode", "environment", "first failing mode", "what", "rerun"], rows)
        for cell in red[:_MOST_FOLDED]:
            lines += _folded(f"{cell.scenario} [{cell.column}]", [*map(str, facts_of(cell))])
    return "\n".join(lines) + "\n"
