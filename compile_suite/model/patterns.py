"""Patterns for scenario names: ``*`` and ``?`` are wildcards, and brackets are literal."""

from __future__ import annotations

import fnmatch
import functools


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
