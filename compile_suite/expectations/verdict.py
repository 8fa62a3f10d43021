"""Green or red: a pure function of the outcome, the baseline and the xfail entry."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import expecttest

from compile_suite.expectations.baseline_file import Body, Key, Records, body_of, distance_between, key_of
from compile_suite.expectations.gaps import gaps_in, recorded_gaps
from compile_suite.expectations.ratchet import a_recorded_test_ran, facts_of, tests_explain
from compile_suite.expectations.xfails import Xfail
from compile_suite.model import Outcome, Policy, Result
from compile_suite.model.cost import SLOWER, Cost
from compile_suite.model.variation import is_added
from compile_suite.modes import mode_named

_HOW = "if this is right, run again with EXPECTTEST_ACCEPT=1"


@dataclass(frozen=True)
class Verdict:
    ok: bool
    why: str = ""
    recordable: bool = False  # whether accepting may write the cell down
    known: str = ""  # why a failure is expected


def verdict(result: Result, policy: Policy, records: Records, xfail: Xfail | None, accepting: bool) -> Verdict:
    if policy is Policy.MUST_PAY and result.outcome is Outcome.PASS:
        return _on_speed(result.cost)
    if policy in (Policy.MUST_PASS, Policy.MUST_PAY):
        return Verdict(
            result.outcome is Outcome.PASS or (result.outcome is Outcome.SKIP and is_added(result.variation))
        )
    if policy is Policy.NO_NEW_FAILURE:  # its entry is found by the cause that it was shrunk to
        return Verdict(result.outcome.agrees or result.outcome is Outcome.SKIP or result.uncheckable or bool(xfail))
    if result.outcome is Outcome.SKIP and policy is not Policy.RATCHET:
        return (
            _against_gaps(result, records, accepting)
            if policy is Policy.GAPS and not (is_added(result.variation) or result.uncheckable)
            else Verdict(True)
        )
    if xfail and xfail.explains(result):
        return Verdict(True, f"known failure: {xfail.reason}", recordable=policy is not Policy.GAPS, known=xfail.reason)
    if policy is Policy.RATCHET and (result.outcome is Outcome.SKIP or result.uncheckable):
        nearest = _nearest(key_of(result), records)
        if nearest and "outcome: invalid" not in records[nearest] and a_recorded_test_ran(result, records[nearest]):
            return Verdict(False, "its baseline shows that it could be checked; if it no longer can, delete that")
        return Verdict(True)  # a gap, which the replay summary counts
    if result.limits and not xfail:
        return _at_limit(result, policy, records, accepting)
    if not result.outcome.agrees or result.missed_ops:
        return Verdict(False, _another_reason(result, [xfail]) if xfail else "")
    key = key_of(result)
    if xfail:
        unexpected, recorded = _unexpected_pass(xfail), records.environments(key.variation)
        on_new_ground = policy is not Policy.GAPS and bool(recorded) and key.environment not in recorded
        if accepting or not on_new_ground:
            return Verdict(False, unexpected)
        return Verdict(True, f"{unexpected} (not failing, since {key.environment} has no record)")
    if policy is Policy.GAPS:
        return _against_gaps(result, records, accepting)
    if accepting:
        return Verdict(True, recordable=True)
    return (_against_ratchet if policy is Policy.RATCHET else _against_baseline)(result, key, records)


def with_verdict(result: Result, policy: Policy, xfail: Xfail | None = None) -> Result:
    """The same result, judged under a policy that has no baselines."""
    found = verdict(result, policy, Records(), xfail, accepting=False)
    result.ok, result.verdict = found.ok, found.why
    return result


def _on_speed(cost: Cost | None) -> Verdict:
    if not cost:
        return Verdict(False, "not timed")
    if cost.at_least is None:
        return Verdict(False, "slower than eager") if cost.speed == SLOWER else Verdict(True)
    if cost.speedup_low >= cost.at_least:
        return Verdict(True)
    how = "is below" if cost.speedup_high < cost.at_least else "is not surely at least"
    return Verdict(False, f"the speed-up {how} {cost.at_least:g}")


def verdict_on_samples(result: Result, covering: Sequence[Xfail], explaining: Sequence[Xfail | None]) -> Verdict:
    """Each failing sample needs an entry, and each entry a failing sample."""
    unexplained = [part for part, entry in zip(result.failures, explaining, strict=True) if not entry]
    if len(unexplained) == len(result.failures):
        return Verdict(False, _another_reason(unexplained[0], covering) if covering else "")
    if unexplained:
        why = _further_kind(unexplained[0], covering) or unexplained[0].message
        return Verdict(False, f"some of its failures are known, but not that of {why}")
    idle = [entry for entry in covering if entry not in explaining and not any(map(entry.matches, result.failures))]
    if idle and not result.samples_left:
        return Verdict(False, _unexpected_pass(idle[0]))
    known = " ".join(dict.fromkeys(entry.reason for entry in explaining if entry))
    return Verdict(True, f"known failure: {known}", known=known)


def _further_kind(failure: Result, covering: Sequence[Xfail]) -> str:
    for xfail in covering:
        if xfail.matches(failure) and (further := xfail.unexcused(failure)):
            what = f"{failure.sample_name}: " * bool(failure.sample_name) + str(further[0])
            return f"{what}; if that is known too, write kinds = {json.dumps(failure.kinds)} at {xfail.place}"
    return ""


def _another_reason(failure: Result, covering: Sequence[Xfail]) -> str:
    if further := _further_kind(failure, covering):
        return f"differs in more than its xfail names: {further}"
    xfail = covering[0]
    expected = f"{xfail.outcome} matching {xfail.match!r}" + (
        f" in {', '.join(xfail.samples)}" if xfail.samples else ""
    )
    return f"fails for another reason than the xfail at {xfail.place}, which expects {expected}"


def _unexpected_pass(xfail: Xfail) -> str:
    how = "delete or narrow" if xfail.reviewed else "`compile-suite xfail --prune` on these results removes"
    return f"unexpected pass: {how} the xfail entry at {xfail.place}"


def _against_gaps(result: Result, records: Records, accepting: bool) -> Verdict:
    key = key_of(result, Policy.GAPS)
    gaps, (recorded, is_here) = gaps_in(body_of(result, Policy.GAPS)), recorded_gaps(key, records)
    news, closed = sorted(gaps - recorded), sorted(recorded - gaps)
    if accepting:
        return Verdict(True, recordable=bool(news or (closed and (key in records or not is_here))))
    if news:
        return Verdict(False, f"leaves a gap that no baseline records ({', '.join(news)}); {_HOW}")
    gained = closed and key in records
    return Verdict(True, f"no longer leaves a gap ({', '.join(closed)}); accept it to keep the gain" if gained else "")


def _at_limit(result: Result, policy: Policy, records: Records, accepting: bool) -> Verdict:
    """Like a fallback, it is no wrong answer, and is green where it is no news."""
    reason = f"a known limit of torch: {', '.join(result.limits)}"
    if policy is Policy.GAPS:  # every operator meets the same ones
        return Verdict(True, reason, known=reason)
    nearest = _nearest(key_of(result), records)
    recorded = nearest and all(f"limit: {limit}" in records[nearest] for limit in result.limits)
    if accepting or recorded or (policy is Policy.RATCHET and (not nearest or tests_explain(result, records[nearest]))):
        return Verdict(True, reason, recordable=True, known=reason)
    return Verdict(False, f"{reason}, which no baseline records; {_HOW}")


def _against_baseline(result: Result, key: Key, records: Records) -> Verdict:
    body = body_of(result, Policy.BASELINE)
    if key in records:
        drift = _drift(records[key], body)
        return Verdict(not drift, drift and f"differs from its baseline; {_HOW}\n{drift}")
    nearest = _nearest(key, records)
    recorded = records.environments(key.variation)
    if not nearest and (not recorded or key.environment in recorded):
        return Verdict(False, f"no baseline for this cell; {_HOW}\n" + "\n".join(f"  {line}" for line in body))
    if result.outcome is Outcome.FALLBACK and (not nearest or "outcome: fallback" not in records[nearest]):
        return Verdict(False, f"falls back, and no baseline records that; {_HOW}")
    if nearest and nearest.mode == key.mode and (drift := _drift(records[nearest], body)):
        return Verdict(True, f"drift from the nearest record, {nearest.environment}\n{drift}")
    return Verdict(True)


def _against_ratchet(result: Result, key: Key, records: Records) -> Verdict:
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


def _nearest(key: Key, records: Records) -> Key | None:
    """A backend with no record stands on Dynamo's."""
    mode = mode_named(key.mode)
    modes = [layer.name for layer in ((mode,) if mode.built_in else mode.layers)]
    candidates = [other for other in records.of_program(key) if other.mode in modes]
    return min(
        candidates,
        key=lambda other: (other.mode != key.mode, distance_between(key.environment, other.environment)),
        default=None,
    )


def _drift(expected: Body, actual: Body) -> str:
    try:
        expecttest.assert_eq("".join(f"{line}\n" for line in expected), "".join(f"{line}\n" for line in actual), msg="")
    except AssertionError as difference:
        lines = str(difference).splitlines()
        return "\n".join(f"  {line}" for line in lines if line[:1] in ("+", "-") and line[:3] not in ("+++", "---"))
    return ""
