"""The verdict on a conformance cell that agrees with eager.

Thousands of clean passes would make baselines that nobody reads. So one file records only the gaps: the operators that
ran outside a graph, and the cells that compiled nothing or had no sample.
"""

from __future__ import annotations

from compile_suite.expectations.baseline_file import Body, Key, Records, distance_between
from compile_suite.modes import mode_named


def _operator(key: Key) -> str:
    return key.variant.partition("/")[2].partition("[")[0]


def gaps_in(body: Body) -> set[str]:
    escaped = {name for line in body if line.startswith("escaped:") for name in line.split()[1:]}
    return {f"escaped: {name}" for name in escaped} | {it for it in body if it.startswith("outcome:")} - {
        "outcome: pass"
    }


def recorded_gaps(key: Key, records: Records) -> tuple[set[str], bool]:
    """The gaps of this operator in the nearest environment that has any record of it, and whether that is its own.

    What Dynamo cannot trace hangs little on the mode, the dtype or the tier, so their records count together.
    """
    near = [
        other
        for other in records.grouped(_operator).get(_operator(key), [])
        if other.variation in ("", key.variation) and (other.mode == key.mode or mode_named(other.mode).built_in)
    ]
    if key in near:
        return gaps_in(records[key]), True
    environment = min(
        (other.environment for other in near), key=lambda it: distance_between(key.environment, it), default=""
    )
    gaps = {gap for other in near if other.environment == environment for gap in gaps_in(records[other])}
    return gaps, environment == key.environment
