"""What a hunt checked and reached, and the lines that say so. No torch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from compile_suite.hunting.findings import Finding
from compile_suite.hunting.hunter import Checked
from compile_suite.model import Outcome, Result
from compile_suite.reporting.text import plural

_MOST_LISTED = 10
_STATES = {
    Outcome.PASS: "agree with eager",
    Outcome.FALLBACK: "ran without a graph",
    Outcome.SKIP: "could not be run in eager",
    Outcome.INVALID: "could not be checked",
}


class Tally:
    """It holds no result but the failures that have no finding, so a long hunt takes no more memory than a short."""

    def __init__(self) -> None:
        self.outcomes = Counter[Outcome]()
        self.unshrunk: dict[tuple[int, str, str], Result] = {}
        self._operators: set[str] = set()
        self._aten: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        self._ways = Counter[str]()

    def add(self, checked: Checked) -> bool:
        """Says whether the program is new to it."""
        result, program = checked.result, checked.program
        key = (checked.index, result.mode, result.device)
        is_new = self.unshrunk.pop(key, None) is None
        if not result.ok and not checked.finding:
            self.unshrunk[key] = result
        self.outcomes[result.outcome] += is_new
        if is_new and program and (result.outcome is Outcome.PASS or result.outcome.fails):
            self._operators |= program.operators
            self._aten |= program.aten
            self._pairs |= program.pairs
            self._ways["backward"] += bool(result.backwards and program.listing.backward)
            self._ways["varying"] += program.varies
        return is_new

    @property
    def failed(self) -> int:
        return sum(count for outcome, count in self.outcomes.items() if outcome.fails)

    @property
    def compared(self) -> int:
        return self.outcomes[Outcome.PASS] + self.failed

    def is_green(self, findings: Sequence[Finding]) -> bool:
        return bool(self.compared) and not self.unshrunk and all(finding.entry for finding in findings)

    def counts(self) -> str:
        states = {text: self.outcomes[outcome] for outcome, text in _STATES.items()} | {"fail": self.failed}
        parts = ", ".join(f"{count} {text}" for text, count in states.items() if count)
        return plural(self.outcomes.total(), "program") + f": {parts}" * bool(parts)

    def summary(self, findings: Sequence[Finding], stocked: int) -> Iterator[str]:
        for adjective, chosen in (("known", True), ("new", False)):
            if listed := [finding for finding in findings if bool(finding.entry) is chosen]:
                yield f"{plural(len(listed), f'{adjective} finding')}:"
                for finding in sorted(listed, key=lambda it: (it.place, it.cause.title)):
                    yield f"  {heading(finding)} ({plural(finding.count, 'program')})"
                    yield f"    {finding.entry.reason if finding.entry else script_line(finding)}"
        if self.unshrunk:
            yield f"{plural(len(self.unshrunk), 'red program')} not shrunk:"
            for _, result in sorted(self.unshrunk.items())[:_MOST_LISTED]:
                yield f"  {result.outcome}: {result.message}\n    {result.rerun}"
            if (more := len(self.unshrunk) - _MOST_LISTED) > 0:
                yield f"  and {more} more, which --json or --show gives"
        yield self.counts()
        if not self.compared:
            yield "no program was compiled and compared with eager"
            return
        yield (
            f"reached {len(self._operators)} of the {stocked} operators from op_db, {len(self._aten)} of ATen's, and "
            f"{plural(len(self._pairs), 'pair')} of steps"
        )
        yield f"{self._ways['backward']} had a backward, and {self._ways['varying']} had arguments that vary"


def heading(finding: Finding) -> str:
    return f"{finding.failure.mode} on {finding.failure.device}, {finding.cause.title}"


def script_line(finding: Finding) -> str:
    doubt = "" if finding.shrunk.confirmed else "; not confirmed: it does not show the failure in plain torch"
    kept = ", ".join(f"its {file.suffix}" for file in finding.kept)
    kept = kept and f"; found before, and kept as you left it: {kept}"
    return f"{finding.shrunk.script} ({plural(len(finding.shrunk.operators), 'step')}{doubt}{kept})"
