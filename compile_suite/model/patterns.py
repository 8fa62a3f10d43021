"""Patterns for scenario names: ``*`` and ``?`` are wildcards, and brackets are literal."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")


def _alternatives(pattern: str) -> list[str]:
    """A function's plain name also stands for all of its variants."""
    return [pattern] if {*pattern} & {*"*?["} else [pattern, f"{pattern}[*"]


def matches(pattern: str, scenario: str) -> bool:
    return any(fnmatch.fnmatchcase(scenario, option.replace("[", "[[]")) for option in _alternatives(pattern))


def covers(pattern: str, name: str) -> bool:
    """For the dotted names of replay, where a module or a class stands for all that it holds."""
    return matches(pattern, name) or matches(f"{pattern}.*", name)


def overlap(first: str, second: str) -> bool:
    """Whether some name matches both."""
    return any(_intersect(one, other) for one in _alternatives(first) for other in _alternatives(second))


def _intersect(first: str, second: str) -> bool:
    @functools.cache
    def rest(i: int, j: int) -> bool:
        one, other = first[i : i + 1], second[j : j + 1]
        if "*" in (one, other):
            return (bool(one) and rest(i + 1, j)) or (bool(other) and rest(i, j + 1))
        if not one or not other:
            return one == other
        return (one == other or "?" in (one, other)) and rest(i + 1, j + 1)

    return rest(0, 0)


class PatternIndex(Generic[Item]):
    """Narrows thousands of patterns to the few that may apply, by the text before and after their wildcards."""

    def __init__(self) -> None:
        self._items: dict[str, dict[str, list[Item]]] = {}  # by beginning, and then by end
        self._lengths: tuple[set[int], set[int]] = (set(), set())

    def add(self, pattern: str, item: Item) -> None:
        for beginning, end in _literal_ends(pattern):
            self._items.setdefault(beginning, {}).setdefault(end, []).append(item)
            self._lengths[0].add(len(beginning))
            self._lengths[1].add(len(end))

    def may_match(self, name: str) -> Iterator[Item]:
        for by_end in self._beginning(name):
            for length in self._lengths[1]:
                yield from by_end.get(name[len(name) - length :], ())

    def may_overlap(self, pattern: str) -> Iterator[Item]:
        """Those whose beginning is no longer than this one's. So each pair is found from one of its sides."""
        for beginning, end in _literal_ends(pattern):
            for by_end in self._beginning(beginning):
                for other in [other for other in by_end if other.endswith(end) or end.endswith(other)]:
                    yield from by_end[other]

    def _beginning(self, text: str) -> list[dict[str, list[Item]]]:
        return [self._items[text[:n]] for n in self._lengths[0] if n <= len(text) and text[:n] in self._items]


def _literal_ends(pattern: str) -> Iterator[tuple[str, str]]:
    for option in _alternatives(pattern):
        parts = re.split(r"[*?]", option)
        yield parts[0], parts[-1]
