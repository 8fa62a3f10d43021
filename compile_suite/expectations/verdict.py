"""Green or red: a pure function of the outcome, the baseline and the xfail entry."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import expecttest

from compile_suite.expectations.baseline_file import Body, Key, body_of, environment_order, key_of
from compile_suite.expectations.ratchet import a_recorded_test_ran, facts_of, tests_explain
from compile_suite.expectations.xfails import Xfail
from compile_suite.model import Outcome, Policy, Result
from compile_suite.modes import mode_named

_HOW = "if this is right, run again with EXPECTTEST_ACCEPT=1"


@dataclass(frozen=True)
class Verdict:
    ok: bool
    why: str = ""
    recordable: bool = False  # whether accepting may write the cell down
    known: str = ""  # why a failure is expected


def verdict(result: Result, policy: Policy, records: dict[Key, Body], xfail: Xfail | None, accepting: bool) -> Verdict:
    if policy is Policy.MUST_PASS:
        return Verdict(result.outcome is Outcome.PASS or (result.outcome is Outcome.SKIP and bool(result.variation)))
    if result.outcome is Outcome.SKIP and policy is not Policy.RATCHET:
        return Verdict(True)
    if xfail and xfail.explains(result):
        return Verdict(True, f"known failure: {xfail.reason}", recordable=True, known=xfail.reason)
    if policy is Policy.RATCHET and (result.outcome is Outcome.SKIP or result.uncheckable):
        nearest = _nearest(key_of(result), records)
        if nearest and "outcome: invalid" not in records[nearest] and a_recorded_test_ran(result, records[nearest]):
            return Verdict(False, "its baseline shows that it could be checked; if it no longer can, delete that")
        return Verdict(True)  # a gap, which the replay summary counts
    if result.limits and not xfail:
        return _at_limit(result, policy, records, accepting)
    if not result.outcome.agrees or result.missed_ops:
        if xfail:
            expected = f"{xfail.outcome} matching {xfail.match!r}"
            return Verdict(False, f"fails for another reason than the xfail at {xfail.place}, which expects {expected}")
        return Verdict(False)
    key = key_of(result)
    if xfail:
        unexpected = f"unexpected pass: delete or narrow the xfail entry at {xfail.place}"
        recorded = {other.environment for other in records if other.variation == key.variation}
        on_new_ground = bool(recorded) and key.environment not in recorded
        if accepting or not on_new_ground:
            return Verdict(False, unexpected)
        return Verdict(True, f"{unexpected} (not failing, since {key.environment} has no record)")
    if accepting:
        return Verdict(True, recordable=True)
    return (_against_ratchet if policy is Policy.RATCHET else _against_baseline)(result, key, records)


def _at_limit(result: Result, policy: Policy, records: dict[Key, Body], accepting: bool) -> Verdict:
    """Like a fallback, it is no wrong answer, and is green where it is no news."""
    reason = f"a known limit of torch: {', '.join(result.limits)}"
    nearest = _nearest(key_of(result), records)
    recorded = nearest and all(f"limit: {limit}" in records[nearest] for limit in result.limits)
    if accepting or recorded or (policy is Policy.RATCHET and (not nearest or tests_explain(result, records[nearest]))):
        return Verdict(True, reason, recordable=True, known=reason)
    return Verdict(False, f"{reason}, which no baseline records; {_HOW}")


def _against_baseline(result: Result, key: Key, records: dict[Key, Body]) -> Verdict:
    body = body_of(result, Policy.BASELINE)
    if key in records:
        drift = _drift(records[key], body)
        return Verdict(not drift, drift and f"differs from its baseline; {_HOW}\n{drift}")
    nearest = _nearest(key, records)
    records = {other: record for other, record in records.items() if other.variation == key.variation}
    if not nearest and (not records or any(other.environment == key.environment for other in records)):
        return Verdict(False, f"no baseline for this cell; {_HOW}\n" + "\n".join(f"  {line}" for line in body))
    if result.outcome is Outcome.FALLBACK and (not nearest or "outcome: fallback" not in records[nearest]):
        return Verdict(False, f"falls back, and no baseline records that; {_HOW}")
    if nearest and nearest.mode == key.mode and (drift := _drift(records[nearest], body)):
        return Verdict(True, f"drift from the nearest record, {nearest.environment}\n{drift}")
    return Verdict(True)


def _against_ratchet(result: Result, key: Key, records: dict[Key, Body]) -> Verdict:
    nearest = key if key in records else _nearest(key, records)
    body = facts_of(body_of(result, Policy.RATCHET))
    if not nearest or not (drift := _drift(facts_of(records[nearest]), body)):
        return Verdict(True)
    gained = Counter(body) - Counter(records[nearest]) - Counter(["outcome: pass"])
    if nearest != key:
        return Verdict(True, f"drift from the nearest record, {nearest.environment}\n{drift}")
    if tests_explain(result, records[key]):
        why = (
            f"the code is unchanged, but other tests reach more that does not compile; accept it to hold that\n{drift}"
        )
        return Verdict(True, why if gained else "")
    if gained:
        return Verdict(False, f"compiles less than its baseline; {_HOW}\n{drift}")
    return Verdict(True, f"compiles more than its baseline; accept it to keep the gain\n{drift}")


def _nearest(key: Key, records: dict[Key, Body]) -> Key | None:
    """The same device before another, then the closest release. A backend with no record stands on Dynamo's."""
    device, major, minor = environment_order(key.environment)

    def distance(other: Key) -> tuple[bool, bool, int, str]:
        other_device, other_major, other_minor = environment_order(other.environment)
        releases = abs((major - other_major) * 100 + minor - other_minor)
        return (other.mode != key.mode, other_device != device, releases, other.environment)

    mode = mode_named(key.mode)
    modes = [layer.name for layer in ((mode,) if mode.built_in else mode.layers)]
    candidates = [other for other in records if other.program == key.program and other.mode in modes]
    return min(candidates, key=distance, default=None)


def _drift(expected: Body, actual: Body) -> str:
    try:
        expecttest.assert_eq("".join(f"{line}\n" for line in expected), "".join(f"{line}\n" for line in actual), msg="")
    except AssertionError as difference:
        lines = str(difference).splitlines()
        return "\n".join(f"  {line}" for line in lines if line[:1] in ("+", "-") and line[:3] not in ("+++", "---"))
    return ""
