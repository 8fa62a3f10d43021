"""Fills in the fields that results of earlier releases lack.

Release 583a9b0 kept some facts only in its messages, whose wording is fixed for good. No other code reads a message.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from compile_suite.model import Difference, Outcome, Place, Result, Signature
from compile_suite.model.point import END, point_labelled
from compile_suite.model.result import Sample

_RELATED = re.compile(r"(?:storage with|object as) (.+?)(?: of ((?:call|obs)[^,]*))?(?=, \S+ (?:has|shares|a|the) |$)")
_NUMBERS = re.compile(r"(?:(\d+) of \d+ elements, worst at \[.*?\]: )?eager ([-+\w.()]+), \S+ ([-+\w.()]+)")


def upgrade(result: Result, stored_fields: Collection[str]) -> None:
    if result.origin and "private" not in result.origin:  # up to 708506a, the results file held all that there was
        has_arguments = result.origin.get("file") and result.origin.get("arguments")
        result.origin["private"] = bool(result.source in ("replay", "script") or has_arguments)
    if "uncheckable" not in stored_fields:  # replay then counted every invalid cell as a gap
        result.uncheckable = result.outcome is Outcome.INVALID and result.ok and not result.xfail
    if "sample" not in stored_fields and result.source == "replay":
        result.sample = Sample()
    if "signature" not in stored_fields and result.outcome.fails:
        _upgrade_failure(result)
    for difference in (found for part in (result, *result.failures) for found in part.differences):
        if difference.point == END:  # or it is of 708506a, which stored only the labels
            difference.point = point_labelled(difference.where)
            difference.related = [Place.at(point_labelled(place.where), place.path) for place in difference.related]


def _upgrade_failure(result: Result) -> None:
    for difference in result.differences:
        _upgrade_difference(difference, result.mode)
    if first := result.first_difference:
        result.signature, result.call = first.signature, first.call
    else:
        killed = re.search(r"killed by (SIG\w+)", result.message) if result.outcome is Outcome.CRASH else None
        result.signature = Signature(outcome=result.outcome, error_type=killed[1] if killed else "")


def _upgrade_difference(difference: Difference, mode: str) -> None:
    detail = difference.detail
    difference.call = point_labelled(difference.where).call
    if not difference.path:
        raised = re.search(rf"(?:^eager returns,|;) {re.escape(mode)} (?:raises|fails with) (\w+)", detail)
        difference.error_type = raised[1] if raised else ""
    difference.related = [Place(where=where or difference.where, path=path) for path, where in _RELATED.findall(detail)]
    if numbers := _NUMBERS.match(detail):
        gap: float | None
        try:
            gap = abs(complex(numbers[2]) - complex(numbers[3]))
        except ValueError:  # booleans, or no numbers at all
            gap = 1.0 if numbers[1] else None
        if gap is not None:
            difference.elements, difference.gap = int(numbers[1] or 1), gap if math.isfinite(gap) else None
