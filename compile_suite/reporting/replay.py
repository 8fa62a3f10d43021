"""The replay summary: it fits a screen, and counts all that it does not list."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from compile_suite.model import Result
from compile_suite.reporting.library import GROUPS, Blocker, blockers, lost_calls, standings, unreached
from compile_suite.reporting.text import plural, printable, unrecorded

_SCREEN = 50
_MOST_ENTRIES = (20, 10, 5, 3, 2, 1)  # of each list; the first at which all fits is taken
_MOST_CHARACTERS = 240

Section = tuple[str, list[list[str]]]  # a title, and the lines of each entry


def replay_summary(results: Sequence[Result], coverage: dict[str, Any], verbose: bool) -> str:
    found = standings(results)
    sections: list[Section] = [
        (group, [[str(it), *it.details] for it in found if it.group == group]) for group in GROUPS
    ]
    if ranked := blockers(results):
        sections.append(("graph breaks, by how many callables each blocks", [*map(_describe, ranked)]))
    lists = unreached(coverage)
    lists.setdefault("never called by any test", [])
    sections += [(title, [[name] for name in names]) for title, names in lists.items()]
    closing = [f"{sum(it.backward for it in found)} of {plural(len(found), 'callable')} had a backward"]
    closing += [*lost_calls(coverage), *unrecorded(results)]
    lines = list(_lines(sections, None))
    for most in () if verbose else _MOST_ENTRIES:
        if len(lines) + len(closing) < _SCREEN:
            break
        lines = [*_lines(sections, most), "-v lists all, and so does the page of `compile-suite report --html`"]
    return printable("\n".join([*lines, "", *closing]))


def _describe(blocker: Blocker) -> list[str]:
    found, (first, *others) = blocker
    blocked = first + f" and {len(others)} more" * bool(others)
    return [f"break in {found.package}: {found}", f"blocks {blocked}; met by {found.test}", *filter(None, [found.link])]


def _lines(sections: list[Section], most: int | None) -> Iterator[str]:
    for title, entries in sections:
        # Reds and breaks are what a reader can act on, so they keep their room the longest.
        room = most and (max(most, 3) if title == GROUPS[0] or title.startswith("graph breaks") else most)
        yield f"{title}: {len(entries)}" + (f", the first {room}" if room and len(entries) > room else "")
        for heading, *details in entries[:room]:
            yield f"  {heading}"
            yield from (f"      {detail[: most and _MOST_CHARACTERS]}" for detail in details)
