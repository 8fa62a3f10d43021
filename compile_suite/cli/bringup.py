"""``bringup``: as much of the catalog as a short time on a device allows."""

from __future__ import annotations

import argparse
import contextlib
import os
import shlex
import signal
import threading
from pathlib import Path
from unittest import mock

from compile_suite.cli.results import PAGE
from compile_suite.cli.scenarios import run_pytest
from compile_suite.files.generated import check_folder
from compile_suite.files.output import check_output, write_output
from compile_suite.model import Refusal, options
from compile_suite.reporting.html import render_html
from compile_suite.reporting.merge import Merged, merge
from compile_suite.reporting.text import plural, printable, totals

_TIERS = "default,full,ops,modules"


class _Deadline:
    """A pytest plugin that interrupts the run."""

    has_expired = False

    def expire(self) -> None:
        self.has_expired = True
        os.kill(os.getpid(), signal.SIGINT)

    def pytest_runtest_logstart(self) -> None:
        if self.has_expired:  # the interrupt was swallowed, as happens in a finaliser or during an import
            raise KeyboardInterrupt


def bringup_command(arguments: argparse.Namespace) -> int:
    seconds, folder = options.parse_minutes(arguments.minutes) * 60, arguments.out
    results, baselines, page = (folder / name for name in ("results.json", "baselines", "report.html"))
    check_folder(folder)
    check_output(page, PAGE)
    given = {"device": arguments.device, "mode": arguments.mode, "tier": arguments.tier or _TIERS}
    given |= {"json": results, "baselines": baselines}
    flags = [f"--compile-{name}={value}" for name, value in given.items() if value]
    flags += [f"--compile-import={module}" for module in arguments.imports]
    # Small chunks, or xdist would deal out a quarter of the list at once, and so lose its order.
    flags += ["--compile-resume", "--compile-telling-first", "-n", "auto", "--maxschedchunk=2", "-q", "--tb=no"]
    deadline = _Deadline()
    with contextlib.ExitStack() as restore:
        restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        # A cell that has no record is then judged by eager alone.
        restore.enter_context(mock.patch.dict(os.environ, EXPECTTEST_ACCEPT="1"))
        if seconds:
            restore.callback((timer := threading.Timer(seconds, deadline.expire)).cancel)
            timer.start()
        status = run_pytest([*flags, *arguments.rest], deadline)
    if not results.exists() or not (merged := merge([results])).cells:
        raise Refusal("no cell has run" + ", since the time ran out" * deadline.has_expired)
    write_output(page, render_html(merged), PAGE)
    print(printable(_closing_words(merged, folder)))
    return 2 if status > 1 and not deadline.has_expired else int(not merged.green)


def _closing_words(merged: Merged, folder: Path) -> str:
    lines = ["", f"{plural(len(merged.cells), 'cell')} so far: {totals(merged.cells)}"]
    lines += ["it has stopped early; the same command goes on from here"] * merged.stopped
    made = (path for path in (folder / "report.html", folder / "baselines") if path.exists())
    lines += [f"to review: {' and '.join(map(str, made))}"]
    return "\n".join([*lines, f"to adopt: {shlex.join(['compile-suite', 'accept', str(folder / 'results.json')])}"])
