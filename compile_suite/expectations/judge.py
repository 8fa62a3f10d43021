"""Gives results their verdicts from the files on disk, and remembers which of them to accept."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from compile_suite.expectations.baselines import Baselines
from compile_suite.expectations.verdict import verdict
from compile_suite.expectations.xfails import Xfail, read_xfails
from compile_suite.model import Policy, Result


def xfails_for(baselines: Baselines) -> list[Xfail]:
    """The user's come first."""
    return [entry for folder in reversed(baselines.folders) for entry in read_xfails(folder)]


class Judge:
    def __init__(self, folder: Path, accepting: bool, xfails: list[Xfail] | None = None) -> None:
        self.baselines = Baselines(folder)
        self.accepting = accepting
        if accepting:
            self.baselines.check_writable()
        self._xfails = xfails_for(self.baselines) if xfails is None else xfails
        self._recordable: dict[Policy, list[Result]] = defaultdict(list)

    def judge(self, result: Result, policy: Policy) -> None:
        covering = [entry for entry in self._xfails if entry.covers(result)]
        xfail = max(covering, key=lambda entry: bool(entry.variations), default=None)
        found = verdict(result, policy, self.baselines.records_for(result, policy), xfail, self.accepting)
        result.ok, result.verdict = found.ok, found.why
        result.xfail = {"reason": found.known, "issue": xfail.issue if xfail else ""} if found.known else {}
        if found.recordable and self.accepting:
            self._recordable[policy].append(result)

    def write_baselines(self) -> list[Path]:
        recordable, self._recordable = self._recordable, defaultdict(list)
        return [path for policy, results in recordable.items() for path in self.baselines.accept(results, policy)]
