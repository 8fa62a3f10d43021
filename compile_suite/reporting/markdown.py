"""A summary that fits a CI job's page."""

from __future__ import annotations

from compile_suite.modes.ordering import first_failing_modes
from compile_suite.reporting.merge import Merged
from compile_suite.reporting.text import family_table, headline, markdown, plural, totals

# GitHub drops a job summary of more than 1 MiB.
_MOST_ROWS = 200
_MOST_CHARACTERS = 300


def _table(header: list[str], rows: list[list[str]]) -> list[str]:
    def line(row: list[str]) -> str:
        return "| " + " | ".join(markdown(text[:_MOST_CHARACTERS]) for text in row) + " |"

    more = ["", f"And {len(rows) - _MOST_ROWS} more rows, which the HTML report has."] if len(rows) > _MOST_ROWS else []
    return ["", line(header), "|" + "---|" * len(header), *map(line, rows[:_MOST_ROWS]), *more]


def render_markdown(merged: Merged) -> str:
    cells = merged.cells
    red = [cell for cell in cells if not cell.ok]
    state = "green" if merged.green else "red" if red else "incomplete"
    lines = [f"## compile-suite: {state}", "", f"{plural(len(cells), 'cell')}: {totals(cells) or 'nothing ran'}"]
    for gap in merged.gaps[:_MOST_ROWS]:
        lines += ["", f"> **Warning:** {markdown(gap)}"]
    if cells:
        header, *rows = family_table(cells)
        lines += _table(header, rows)
    if red:
        first = first_failing_modes(cells)
        rows = [[c.scenario, c.column, c.environment, first.get(c.row, "-"), headline(c), c.rerun] for c in red]
        lines += ["", "### Red cells"]
        lines += _table(["scenario", "mode", "environment", "first failing mode", "what", "rerun"], rows)
    return "\n".join(lines) + "\n"
