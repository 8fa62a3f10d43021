"""Says a verdict in pytest's terms."""

from __future__ import annotations

import pytest

from compile_suite.expectations.suggestions import suggested_entry
from compile_suite.files.sharing import shareable
from compile_suite.model import Outcome, Result
from compile_suite.reporting.terminal import explain
from compile_suite.reporting.text import printable


def end_test(result: Result) -> None:
    """End the running test as the verdict says, so that every other plugin's hooks see the same."""
    __tracebackhide__ = True
    (result,) = shareable([result])  # the text ends in the JUnit file
    if not result.ok:
        pytest.fail(_failure_text(result), pytrace=False)
    elif result.xfail:
        pytest.xfail(printable(result.xfail["reason"]))
    elif not result.outcome.agrees:
        pytest.skip(printable(result.message))


def rewrite(report: pytest.TestReport, result: Result) -> None:
    """Make a finished report say what the verdict says."""
    vars(report).pop("wasxfail", None)
    (result,) = shareable([result])
    if not result.ok:
        report.outcome, report.longrepr = "failed", _failure_text(result)
    elif result.xfail:
        report.outcome, report.longrepr = "skipped", explain(result)
        report.wasxfail = printable(result.xfail["reason"])
    elif not result.outcome.agrees:
        file, line, _ = report.location
        report.outcome, report.longrepr = "skipped", (file, (line or 0) + 1, printable(result.message))
    else:
        report.outcome, report.longrepr = "passed", None
        report.compile_fallback = result.outcome is Outcome.FALLBACK  # type: ignore[attr-defined]


def _failure_text(result: Result) -> str:
    text = explain(result)
    if result.outcome.fails or result.missed_ops:
        text += "\n\nIf this is a known failure, add it to a .toml file in xfails/ of your baselines:\n\n"
        text += suggested_entry(result)
    return printable(text)
