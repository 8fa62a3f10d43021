"""Gives results their verdicts from the files on disk, and remembers which of them to accept."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from compile_suite.expectations.baselines import Baselines
from compile_suite.expectations.verdict import verdict, verdict_on_samples
from compile_suite.expectations.xfails import Xfail, XfailList, read_xfails
from compile_suite.model import Policy, Result


def xfails_for(baselines: Baselines) -> list[Xfail]:
    """The user's come first."""
    return [entry for folder in reversed(baselines.folders) for entry in read_xfails(folder)]


def explanation(failure: Result, xfails: XfailList) -> Xfail | None:
    """The entry that expects this failure. A backend inherits that of the layer of torch which fails alike."""
    for candidate in (failure, *([_as_inherited(failure)] if failure.inherits else [])):
        covering = xfails.covering(candidate)
        for entry in covering if failure.sample_name else covering[:1]:
            if entry.explains(candidate):
                return entry
    return None


def _as_inherited(failure: Result) -> Result:
    named = f"{failure.sample_name}: " if failure.sample_name else ""
    return replace(failure, mode=failure.inherits.get("mode", ""), message=named + failure.inherits.get("message", ""))


def _note(reason: str, entries: Sequence[Xfail | None]) -> dict[str, str]:
    used = [entry for entry in entries if entry]
    unreviewed = {} if all(entry.reviewed for entry in used) else {"reviewed": "no"}
    return {"reason": reason, "issue": next((it.issue for it in used if it.issue), ""), **unreviewed} if reason else {}


class Judge:
    def __init__(self, folder: Path, accepting: bool, xfails: list[Xfail] | None = None) -> None:
        self.baselines = Baselines(folder)
        self.accepting = accepting
        if accepting:
            self.baselines.check_writable()
        self._xfails = XfailList(xfails_for(self.baselines) if xfails is None else xfails)
        self._recordable: dict[Policy, list[Result]] = defaultdict(list)

    def judge(self, result: Result, policy: Policy) -> None:
        covering = self._xfails.covering(result)
        explaining = [explanation(part, self._xfails) for part in result.parts]
        if result.failures:
            found = verdict_on_samples(result, covering, explaining)
            for part, entry in zip(result.failures, explaining, strict=True):
                part.ok, part.xfail = bool(entry), _note(entry.reason if entry else "", [entry])
        else:
            xfail = explaining[0] or next(iter(covering), None)
            judged = _as_inherited(result) if explaining[0] and explaining[0] not in covering else result
            found = verdict(judged, policy, self.baselines.records_for(result, policy), xfail, self.accepting)
        result.ok, result.verdict, result.xfail = found.ok, found.why, _note(found.known, explaining)
        result.unrecorded = not self.accepting and self._is_unrecorded(result, policy)
        if found.recordable and self.accepting:
            self._recordable[policy].append(result)

    def _is_unrecorded(self, result: Result, policy: Policy) -> bool:
        if not policy.has_baselines or not (result.ok and result.outcome.agrees):
            return False
        records = self.baselines.records_for(result, policy)
        variation = "" if policy is Policy.GAPS else result.variation  # gaps count across variations
        may_have_none = policy is Policy.RATCHET  # other cells are red without one, or have no gap to record
        return (bool(records) or may_have_none) and result.environment not in records.environments(variation)

    def write_baselines(self) -> list[Path]:
        recordable, self._recordable = self._recordable, defaultdict(list)
        return [path for policy, results in recordable.items() for path in self.baselines.accept(results, policy)]
