"""The matrix as one page that needs no network."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from compile_suite.files.sharing import shareable
from compile_suite.model import Result
from compile_suite.modes.ordering import column_order, first_failing_modes
from compile_suite.reporting.cost import figures
from compile_suite.reporting.coverage import AGREED, STATES, coverages
from compile_suite.reporting.facts import facts_of, origins, remarks_on
from compile_suite.reporting.library import GROUPS, blockers, standings, unreached
from compile_suite.reporting.merge import Merged
from compile_suite.reporting.support import support_tables
from compile_suite.reporting.text import family_of, status

_PAGE = Path(__file__).with_name("page")


def _details(cell: Result) -> dict[str, Any]:
    facts: dict[str, list[str]] = {}
    for label, text in facts_of(cell):
        facts.setdefault(label, []).append(text)
    details = {
        "status": status(cell),
        "outcome": str(cell.outcome),
        "message": cell.message,
        "graphs": cell.graphs,
        "facts": facts | ({"traceback": [cell.traceback[-6000:]]} if cell.traceback else {}),
        "links": list(dict.fromkeys(filter(None, [cell.xfail.get("issue"), *cell.links]))),
    }
    return {name: value for name, value in details.items() if value}


def _lists(merged: Merged) -> list[tuple[str, list[tuple[str, str]]]]:
    """What the replay summary has no room for. Each entry is a text, and a link if it has one."""
    if not (coverages := [run.replay for run in merged.runs if run.replay]):
        return []
    found = standings(merged.cells)
    lists = {group: [(str(it), "") for it in found if it.group == group] for group in GROUPS}
    lists["graph breaks"] = [
        (f"{it}, met by {it.test}, blocks {len(names)}: {', '.join(names)}", it.link)
        for it, names in blockers(merged.cells)
    ]
    for title, names in (item for coverage in coverages for item in unreached(coverage).items()):
        lists[title] = sorted({*lists.get(title, []), *((name, "") for name in names)})
    return [(title, entries) for title, entries in lists.items() if entries]


def _operators(merged: Merged) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    for coverage in coverages(merged.cells, merged.core):
        for state in STATES:
            entries = []
            for name in coverage.operators(state):
                detail = "" if state == AGREED else ", ".join(coverage.cells_of(name)) or coverage.why_not(name)
                entries.append((name + " (core)" * (name in coverage.core) + (detail and f": {detail}"), ""))
            core = len(coverage.operators(state, core_only=True))
            if entries:
                yield f"{coverage.column}: ATen operators {state} ({core} of {len(coverage.core)} core)", entries


def render_html(merged: Merged) -> str:
    def order(cell: Result) -> tuple[object, ...]:
        return (cell.device, [part.zfill(8) for part in cell.torch.split(".")], column_order(cell))

    merged = replace(merged, cells=shareable(merged.cells))
    columns = dict.fromkeys((cell.device, cell.torch, cell.column) for cell in sorted(merged.cells, key=order))
    position = {column: index for index, column in enumerate(columns)}
    first = first_failing_modes(merged.cells)
    rows: dict[tuple[str, str], dict[int, Any]] = {}
    for cell in merged.cells:
        details = _details(cell) | ({"first": first[cell.row]} if cell.row in first else {})
        rows.setdefault((family_of(cell), cell.scenario), {})[position[cell.device, cell.torch, cell.column]] = details
    remarks = [*remarks_on(merged.cells)]
    data = {
        "gaps": merged.gaps,
        "notes": [*origins(merged.provenance), *(title for title, entries in remarks if not entries)],
        "lists": [
            *((title, [(it, "") for it in entries]) for title, entries in remarks if entries),
            *_lists(merged),
            *_operators(merged),
        ],
        "support": [
            {"title": f"Support in {it.title}: {it.total()}", "dtypes": it.dtypes, "rows": [*it.rows().items()]}
            for it in support_tables(merged.cells)
        ],
        "timed": [
            {"name": f"{it.scenario} [{it.column}, {it.environment}]", "cost": it.cost, "figures": figures(it.cost)}
            for it in merged.cells
            if it.cost
        ],
        "columns": [{"environment": f"{device}, torch {torch}", "mode": mode} for device, torch, mode in columns],
        "rows": [{"family": family, "name": name, "cells": rows[family, name]} for family, name in sorted(rows)],
    }
    page = (_PAGE / "page.html").read_text("utf-8")
    page = page.replace("/*STYLE*/", (_PAGE / "page.css").read_text("utf-8"))
    page = page.replace("/*SCRIPT*/", "".join((_PAGE / it).read_text("utf-8") for it in ("page.js", "speed.js")))
    # Without a "<", no text can close the script element.
    return page.replace("/*DATA*/", json.dumps(data, separators=(",", ":"), default=vars).replace("<", "\\u003c"))
