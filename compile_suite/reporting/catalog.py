"""A list of scenarios, for the terminal and as the catalog's docs page."""

from __future__ import annotations

import itertools
from collections import Counter
from typing import NamedTuple

from compile_suite.reporting.text import aligned, printable


class Entry(NamedTuple):
    scenario: str
    family: str
    tier: str
    summary: str
    links: tuple[str, ...]


def _tiers(entries: list[Entry]) -> str:
    return ", ".join(f"{count} {tier}" for tier, count in sorted(Counter(entry.tier for entry in entries).items()))


def catalog_text(entries: list[Entry]) -> str:
    rows = aligned([[entry.tier, f"{entry.scenario}   {entry.summary}"] for entry in sorted(entries)])
    return printable("\n".join([*rows, "", f"{len(entries)} variants: {_tiers(entries)}"]))


def catalog_page(entries: list[Entry]) -> str:
    lines = [
        "# The catalog",
        "",
        "<!-- Generated: compile-suite list --markdown > docs/reference/catalog.md -->",
        "",
        f"Variants by tier, on torch 2.13: {_tiers(entries)}. `--tier full` includes the default tier.",
        "The tiers `ops`, `ops-full` and `modules` come from torch, and [have their own page](conformance.md).",
    ]
    for family, members in itertools.groupby(sorted(entries), key=lambda entry: entry.family):
        lines += ["", f"## {family}", "", "| Scenario | Variants | What it checks |", "|---|---|---|"]
        for name, group in itertools.groupby(members, key=lambda entry: entry.scenario.partition("[")[0]):
            variants = list(group)
            links = "".join(f" [#{link.rpartition('/')[2]}]({link})" for link in variants[0].links)
            lines.append(f"| `{name.removeprefix(f'{family}/')}` | {_tiers(variants)} | {variants[0].summary}{links} |")
    return "\n".join(lines)
