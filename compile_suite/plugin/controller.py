"""Judges each result as it arrives, and is the only one to write baselines and the results file."""

from __future__ import annotations

import time
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.model import Outcome, Refusal, Result
from compile_suite.plugin.settings import Settings

if TYPE_CHECKING:
    from compile_suite.expectations.verdict import Judge


class Controller:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.results: list[Result] = []
        self.replay: dict[str, Any] = {}
        self._config, self._settings = config, settings
        self._judge: Judge | None = None
        self._accepted: list[Path] | None = None
        self._refusal = ""
        self._finished = 0
        self._uncollected = False
        self._next_save = 0.0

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
        from compile_suite.expectations.baselines import accepting
        from compile_suite.expectations.verdict import Judge
        from compile_suite.model.results_file import result_from_json

        result = result_from_json(text)
        self._judge = self._judge or Judge(self._settings.baselines, accepting())
        if hasattr(report, "wasxfail") and report.skipped and result.outcome is not Outcome.SKIP:
            result.ok, result.xfail = True, {"reason": report.wasxfail or "pytest.mark.xfail", "issue": ""}
        else:
            self._judge.judge(result)
            if report.failed and result.outcome.agrees:  # pytest.mark.xfail(strict=True)
                result.ok, result.verdict = False, str(report.longrepr)
            elif report.when == "call":
                _apply(result, report)
        self.results.append(result)
        if (now := time.monotonic()) >= self._next_save:  # a killed run keeps what it finished
            self._save(complete=False)
            self._next_save = now + 50 * (time.monotonic() - now)

    def _save(self, complete: bool) -> None:
        if self._settings.json:
            from compile_suite.model.results_file import Results, Shard, write_results

            shard = self._settings.shard and Shard(index=self._settings.shard[0], count=self._settings.shard[1])
            results = Results(cells=self.results, complete=complete, shard=shard or None, replay=self.replay)
            write_results(self._settings.json, results)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self._uncollected |= report.failed  # under xdist the other files still run

    def pytest_sessionstart(self) -> None:
        try:
            self._save(complete=False)  # an earlier run's file must not pass for this run's
        except Refusal as error:
            self.refuse(error)

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and self._settings.shard:
            session.exitstatus = exitstatus = pytest.ExitCode.OK  # more shards than scenarios
        ended = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        if (
            exitstatus == pytest.ExitCode.INTERRUPTED
            and self.results
            and not self._refusal
            and self._hit_maxfail(session)
        ):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED  # xdist says 2 for -x, which here means a wrong call
        try:
            self._save(complete=ended and not self._uncollected and self._finished >= session.testscollected)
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
        from compile_suite.reporting.replay import replay_summary
        from compile_suite.reporting.terminal import summary
        from compile_suite.reporting.text import plural

        if self.replay:
            terminalreporter.section(f"compile-suite replay of {self.replay['package']}")
            replayed = [result for result in self.results if result.source == "replay"]
            terminalreporter.line(replay_summary(replayed, self.replay, self._config.get_verbosity() > 0))
        versions = ", ".join(sorted({f"torch {result.torch} on {result.device}" for result in self.results}))
        terminalreporter.section(f"compile-suite: {versions}")
        terminalreporter.line(summary(self.results))
        if self._accepted is not None:
            terminalreporter.line(
                f"\naccepted: {plural(len(self._accepted), 'file')} changed in {self._settings.baselines}"
            )


def _apply(result: Result, report: pytest.TestReport) -> None:
    """Make the test report say what the verdict says."""
    from compile_suite.expectations.xfails import suggested_entry
    from compile_suite.reporting.terminal import explain
    from compile_suite.reporting.text import printable

    if not result.ok:
        text = f"{explain(result)}\n\nrerun: {result.rerun}"
        if result.outcome.fails or result.missed_ops:
            text += f"\n\nIf this is a known failure, add it to a .toml file in xfails/:\n\n{suggested_entry(result)}"
        report.outcome, report.longrepr = "failed", printable(text)
    elif result.xfail:
        report.outcome, report.longrepr = "skipped", explain(result)
        report.wasxfail = printable(result.xfail["reason"])
    elif not result.outcome.agrees:
        report.outcome, report.longrepr = (
            "skipped",
            (report.location[0], (report.location[1] or 0) + 1, printable(result.message)),
        )
    elif result.outcome is Outcome.FALLBACK:
        report.compile_fallback = True  # type: ignore[attr-defined]
