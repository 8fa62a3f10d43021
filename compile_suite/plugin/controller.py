"""Judges each result as it arrives, and is the only one to write baselines and the results file."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.model import Outcome, Refusal, Result
from compile_suite.model.variation import column_name, columns
from compile_suite.plugin.collection import SENT
from compile_suite.plugin.resuming import earlier_results
from compile_suite.plugin.selection import SELECTION, Selection
from compile_suite.plugin.settings import Settings
from compile_suite.plugin.worker import XFAILS

if TYPE_CHECKING:
    from compile_suite.expectations.judge import Judge
    from compile_suite.files.results import Column, Provenance, Results, Shard
    from compile_suite.files.saving import ResultsFile


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.results: list[Result] = []
        self.core: dict[str, dict[str, str]] = {}
        self.replay: dict[str, Any] = {}
        self.replay_columns: list[Column] = []
        self._config, self._settings = config, settings
        self._judge: Judge | None = None
        self._accepted: list[Path] | None = None
        self._refusal = ""
        self._finished = self._kept = 0
        self._uncollected = False
        self._file: ResultsFile | None = None
        self._provenance: Provenance | None = None
        if settings.json and not config.getoption("help"):
            self._open_results_file(settings.json)

    @property
    def selection(self) -> Selection:
        return self._config.stash.get(SELECTION, Selection())

    def refuse(self, why: object) -> None:
        from compile_suite.reporting.text import printable

        self._refusal = printable(f"compile-suite: {why}")
        pytest.exit(self._refusal, returncode=2)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Generator[None, None, None]:
        self._finished += report.when == "teardown"
        if refusal := getattr(report, "compile_refusal", ""):
            self.refuse(refusal)
        if text := vars(report).pop("compile_result", ""):
            try:
                self._receive(report, text)
            except Refusal as error:
                self.refuse(error)
        yield

    def _receive(self, report: pytest.TestReport, text: str) -> None:
        from compile_suite.files.results import result_from_json
        from compile_suite.plugin.reports import rewrite

        result = result_from_json(text)
        if core := vars(report).pop("compile_core", None):
            self.core[result.torch] = core
        marked = getattr(report, "compile_marked", False)  # by pytest.mark.xfail
        if marked and report.skipped and hasattr(report, "wasxfail") and result.outcome is not Outcome.SKIP:
            result.ok, result.xfail = True, {"reason": report.wasxfail or "pytest.mark.xfail", "issue": ""}
        else:
            self.judge(result)
            if marked and report.failed and result.outcome.agrees:  # strict=True
                result.ok, result.verdict = False, str(report.longrepr)
            elif report.when == "call" and not (marked and result.ok and result.outcome.agrees):
                rewrite(report, result)
        self.keep(result)

    def judge(self, result: Result) -> None:
        from compile_suite.expectations.baselines import accepting
        from compile_suite.expectations.judge import Judge
        from compile_suite.sources import source_of

        self._judge = self._judge or Judge(self._settings.baselines, accepting())
        self._judge.judge(result, source_of(result).policy)

    def keep(self, result: Result) -> None:
        self.results.append(result)
        if self._file:  # a killed run keeps what it finished
            self._file.update(self._results(complete=False))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """A remote worker has none of our files, so it is sent the known failures."""
        if not node.gateway.spec.popen:
            from compile_suite.expectations.baselines import Baselines
            from compile_suite.expectations.judge import xfails_for

            with contextlib.suppress(Refusal):  # the first result brings it up again
                node.workerinput[XFAILS] = [vars(entry) for entry in xfails_for(Baselines(self._settings.baselines))]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if (sent := getattr(node, "workeroutput", {}).get(SENT)) and not self.selection.refusals:
            self._config.stash[SELECTION] = Selection(**sent)

    def _results(self, complete: bool) -> Results:
        from compile_suite.files.results import Results

        return Results(
            cells=self.results,
            provenance=self._provenance,
            complete=complete,
            shard=self._shard(),
            core_operators=self.core,
            replay=self.replay,
        )

    def _shard(self) -> Shard | None:
        from compile_suite.files.results import Column, Shard

        settings, selection = self._settings, self.selection
        if not settings.shard:
            return None
        asked = [
            Column(mode=name, device=device, deal=selection.deals.get(name, ""))
            for name in (
                column_name(mode.name, varied) for varied, mode in columns(settings.modes, settings.variations)
            )
            for device in settings.devices
        ]
        index, count = settings.shard
        return Shard(index=index, count=count, torch=selection.torch, columns=asked + self.replay_columns)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._uncollected |= report.failed  # under xdist the other files still run

    def _open_results_file(self, path: Path) -> None:
        from compile_suite.devices.provenance import provenance
        from compile_suite.files.saving import ResultsFile

        try:
            self._file, self._provenance = ResultsFile(path), provenance(self._settings.root)
            if self._settings.resume:
                earlier = earlier_results(self._settings, self._provenance)
                self.results, self.core, self._kept = earlier.cells, earlier.core_operators, len(earlier.cells)
                for result in self.results:  # baselines and xfails may have changed
                    self.judge(result)
            self._file.update(self._results(complete=False))  # an earlier run's file must not pass for this run's
        except Refusal as error:
            self.refuse(error)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if refusals := self.selection.refusals:
            from compile_suite.reporting.text import printable

            session.exitstatus = exitstatus = 2
            for refusal in dict.fromkeys(refusals):
                self._config.get_terminal_writer().line(printable(f"\ncompile-suite: {refusal}"), red=True)
        elif exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and (self._settings.shard or self._kept):
            session.exitstatus = exitstatus = pytest.ExitCode.OK  # more shards than scenarios, or nothing left to run
        if exitstatus == pytest.ExitCode.OK and not all(result.ok for result in self.results[: self._kept]):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if (
            exitstatus == pytest.ExitCode.INTERRUPTED
            and self.results
            and not self._refusal
            and self._hit_maxfail(session)
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist says 2 for -x, which here means a wrong call
        try:
            if self._file:
                is_whole = ended and not self._uncollected and self._finished >= session.testscollected
                self._file.save(self._results(complete=is_whole))
            if self._judge and self._judge.accepting:
                self._accepted = self._judge.write_baselines()
        except Refusal as error:
            self._refusal, session.exitstatus = f"compile-suite: {error}", 2
            self._config.get_terminal_writer().line(f"\n{self._refusal}", red=True)

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        status = yield
        return ("passed", "o", ("FALLBACK", {"yellow": True})) if getattr(report, "compile_fallback", False) else status

    def _hit_maxfail(self, session: pytest.Session) -> bool:
        return 0 < (self._config.getoption("maxfail") or 0) <= session.testsfailed

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self.results or terminalreporter.no_summary:
            return
        from compile_suite.reporting.terminal import summary
        from compile_suite.reporting.text import plural

        versions = ", ".join(sorted({f"torch {result.torch} on {result.device}" for result in self.results}))
        terminalreporter.section(f"compile-suite: {versions}")
        terminalreporter.line(summary(self.results, core=self.core))
        if self._kept:
            terminalreporter.line(f"\nkept from an earlier run, and not run again: {plural(self._kept, 'cell')}")
        for notice in self._file.notices() if self._file else ():
            terminalreporter.line(f"\n{notice}")
        if self._accepted is not None:
            terminalreporter.line(
                f"\naccepted: {plural(len(self._accepted), 'file')} changed in {self._settings.baselines}"
            )
