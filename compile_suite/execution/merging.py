"""What the ranks of a run showed, as one recording. Pure functions."""

from __future__ import annotations

import enum
import functools
import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compile_suite.execution.jobs import Recording
from compile_suite.model import Difference
from compile_suite.model.comparison import Comparison

_OF_ALL = ("evidence", "traits", "failed_extras", "unchecked", "calls", "backwards", "operators", "secrets", "effects")
# Only its wording tells that gloo or NCCL has lost another rank.
_PEER_LEFT = re.compile(r"Connection (closed|reset) by peer|Broken pipe|remote process exited|Socket closed")


def is_of_a_peer(message: str) -> bool:
    return bool(_PEER_LEFT.search(message))


def merged_recording(ranks: Sequence[Recording]) -> Recording:
    """The fields that say what went wrong are those of one rank: the first that has something of its own to say."""

    def precedence(number: int) -> tuple[bool, ...]:
        it = ranks[number]
        return not it.skip, not it.invalid, not it.unexpected or is_of_a_peer(it.unexpected)

    comparison = merged_comparison([it.comparison for it in ranks])
    first = ranks[number := min(range(len(ranks)), key=precedence)]
    own: dict[str, Any] = {
        name: f"{text} (on rank {number})" for name in ("invalid", "unexpected") if (text := getattr(first, name))
    }
    blamed = ranks[comparison.differences[0].ranks[0]] if comparison.red and not first.invalid else first
    shared: dict[str, Any] = {name: _union([getattr(it, name) for it in ranks]) for name in _OF_ALL}
    whole = all(it.is_whole for it in ranks)
    return replace(
        first, **shared | own, comparison=comparison, traceback=blamed.traceback, stopped=None, is_whole=whole
    )


def merged_comparison(ranks: Sequence[Comparison]) -> Comparison:
    """A difference that several ranks have is listed once. An error that only says that a peer has left is dropped."""
    found = [(it, difference, number) for number, it in enumerate(ranks) for difference in it.differences]
    if any(it.red and not is_of_a_peer(it.detail) for _, it, _ in found):
        found = [entry for entry in found if not is_of_a_peer(entry[1].detail)]
    differences: dict[object, Difference] = {}
    for _, difference, number in sorted(found, key=lambda entry: _order(entry[1], entry[0].steps)):
        key = (difference.subject, difference.where, difference.error_type)
        differences.setdefault(key, replace(difference, ranks=[])).ranks.append(number)
    rest = _union([replace(it, differences=[], settled={}, gaps={}, tolerated={}) for it in ranks])
    comparison = replace(rest, differences=[*differences.values()], of_ranks=[*ranks])
    comparison.shorten()
    return comparison


def _order(difference: Difference, steps: list[str]) -> tuple[bool, bool, int]:
    return not difference.red, bool(difference.limit), [*steps, difference.where].index(difference.where)


def _union(values: Sequence[Any]) -> Any:
    """Of records field by field, and of counts the largest."""
    first = values[0]
    if hasattr(first, "__dataclass_fields__"):
        return replace(first, **{name: _union([getattr(it, name) for it in values]) for name in vars(first)})
    if isinstance(first, list):
        return functools.reduce(lambda found, more: found + [it for it in more if it not in found], values)
    if isinstance(first, dict):
        return {key: _union([it[key] for it in values if key in it]) for each in values for key in each}
    if isinstance(first, (set, enum.Flag)):
        return functools.reduce(operator.or_, values)
    return max(values) if isinstance(first, int) else first
