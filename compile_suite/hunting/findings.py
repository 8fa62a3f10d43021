"""The distinct failures of a hunt. Each is on disk from the moment that it is found. No torch."""

from __future__ import annotations

import re
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path

from compile_suite.execution.launcher import Launcher
from compile_suite.expectations.xfails import Xfail
from compile_suite.files.generated import is_ours, write_generated
from compile_suite.files.text import safe_name
from compile_suite.hunting.causes import Cause
from compile_suite.hunting.known import Known
from compile_suite.isolation.patience import Abandoned
from compile_suite.model import Origin, Result
from compile_suite.model.shrunk import Operator, Shrunk
from compile_suite.scripts.confirming import Confirming
from compile_suite.scripts.draft import REMARKS, draft
from compile_suite.shrinking.facts import Facts
from compile_suite.shrinking.script import remove_script, write_script
from compile_suite.shrinking.trials import Trial

_MOST_NAMED = 20  # of the programs that show one finding


@dataclass(eq=False)
class Finding:
    cause: Cause
    failure: Result  # of the shrunk program, in the lowest layer that fails
    shrunk: Shrunk
    entry: Xfail | None  # that knows it
    kept: list[Path]  # its files that were there already, edited or written by somebody else
    count: int = 0
    programs: dict[str, str] = field(default_factory=dict)  # the first few, each with the title that it came down to

    @property
    def place(self) -> tuple[str, str]:
        return self.failure.mode, self.failure.device


class Findings:
    def __init__(self, folder: Path, known: Known, launcher: Launcher, origin: Origin) -> None:
        self.all: list[Finding] = []
        self._folder, self._known, self._launcher, self._origin = folder, known, launcher, origin
        self._lock = threading.Lock()
        self._seen: dict[tuple[tuple[str, str], Cause], None] = {}

    def causes(self, failure: Result) -> list[Cause]:
        """Those that a failure in this layer and on this device need not be shrunk any further for."""
        return [cause for place, cause in [*self._seen] if place == (failure.mode, failure.device)]

    def add(self, trial: Trial, program: str) -> tuple[Finding, bool]:
        """Its finding, and whether that was made just now."""
        cause, place = Cause.of(trial), (trial.result.mode, trial.result.device)
        entry = self._known.entry_for(cause, trial)
        with self._lock:
            # What is known never takes in what is not, and the reverse.
            peers = [it for it in self.all if it.place == place and bool(it.entry) == bool(entry)]
            alike = (it for it in peers if it.cause.explains(cause) or (entry and it.entry == entry and entry.findings))
            finding = earlier = next(alike, None)
            if finding is None:
                self.all.append(finding := self._written(cause, trial, entry))
                for other in (it for it in peers if cause.explains(it.cause)):
                    self._absorb(finding, other)
            self._seen[place, finding.cause if cause.is_told_by_symptom else cause] = None
            finding.count += 1
            finding.programs = dict([*finding.programs.items(), (program, cause.title)][:_MOST_NAMED])
            self._write_facts(finding)
        return finding, earlier is None

    def _write_facts(self, finding: Finding) -> None:
        facts = replace(Facts.of(finding.failure, self._origin), title=finding.cause.title)
        facts.confirmed, facts.count, facts.programs = finding.shrunk.confirmed, finding.count, finding.programs
        facts.write_beside(Path(finding.shrunk.script))

    def _absorb(self, finding: Finding, larger: Finding) -> None:
        finding.count += larger.count
        finding.programs |= larger.programs
        self.all.remove(larger)
        if not larger.kept:
            remove_script(Path(larger.shrunk.script))

    def _written(self, cause: Cause, trial: Trial, entry: Xfail | None) -> Finding:
        result, listing = trial.result, trial.listing
        words = re.findall(r"\w+", f"{result.mode} {result.device * (result.device != 'cpu')} {cause.title}")
        script = self._folder / ("known" if entry else "") / f"{safe_name('-'.join(words))}.py"
        kept = [file for file in map(script.with_suffix, (".py", ".md", ".json")) if not is_ours(file)]
        ours = self._launcher.new_stem().with_name(script.name) if script in kept else script
        written = write_script(ours, trial, self._origin, most_lines=float("inf"))
        confirming = Confirming(self._launcher, ours, written, trial.symptom.signature, self._origin.timeout)
        try:
            confirmed = confirming.shows_failure()
        except Abandoned:
            remove_script(ours)
            raise
        shrunk = Shrunk(
            operators=[Operator(name=step.operator) for step in listing.steps],
            calls=[call.number for call in listing.calls],
            message=str(trial.difference or result.message),
            script=str(script),
            confirmed=confirmed,
        )
        xfail = {"reason": entry.reason, "issue": entry.issue} if entry else {}
        failure = replace(result, scenario=cause.title, message=shrunk.message, differences=[], xfail=xfail)
        text = draft(failure, result.mode, script, REMARKS[shrunk.confirmed], confirming.output, "", written.text)
        write_generated(script.with_suffix(".md"), text)
        return Finding(cause, failure, shrunk, entry, kept)
