"""Writes a script and a report draft for each failing cell, and runs the script to see that it shows the failure."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from compile_suite.files.generated import free_name, write_generated
from compile_suite.files.text import safe_name
from compile_suite.isolation.memory import holds_more_than
from compile_suite.isolation.patience import check_patience
from compile_suite.model import Outcome, Refusal, Result, Signature
from compile_suite.modes import mode_named
from compile_suite.repro.draft import draft
from compile_suite.repro.script import cautions, origin_of, script_for, written_out
from compile_suite.sources import source_of
from compile_suite.standalone.kernel import guard_in_force

BISECT_RUNS = 40


@dataclass
class Repro:
    result: Result
    confirmed: bool
    remark: str


@dataclass
class _Ran:
    """A script's exit status and output, and what it wrote to ``--findings``."""

    status: int = 0
    output: str = ""
    started: bool = False  # whether it got as far as compiling
    agrees: bool | None = None
    error_type: str = ""
    culprit: str = ""


def _shows_failure(signature: Signature, ran: _Ran) -> bool:
    if signature.kind is None:  # a crash or a hang
        timed_out = ran.status == -signal.SIGALRM
        return ran.started and ran.agrees is None and timed_out == (signature.outcome is Outcome.TIMEOUT)
    # An error that the script itself causes must not pass for the failure.
    return ran.agrees is False and ran.error_type in ("", signature.error_type)


def script_path(result: Result, folder: Path) -> Path:
    """It gets a number if a file of that name was edited, or is not ours."""
    name = " ".join(filter(None, [result.scenario, result.sample_name]))
    return free_name(folder / f"{safe_name(f'{name} {result.environment} {result.column}/')}.py")


def bisected(outcome: Outcome, bisect: Callable[[], str]) -> str:
    if outcome in (Outcome.CRASH, Outcome.TIMEOUT):
        return f"nothing: the bisector runs in one process, so it cannot follow a {outcome}"
    return bisect() or "nothing: the bisector failed"


@dataclass(frozen=True)
class Writer:
    folder: Path
    bisects: bool
    gib: float  # of memory, for a script

    def write(self, result: Result, first_mode: str) -> Repro:
        try:
            origin = origin_of(result)
            program = written_out(result, origin)
        except Refusal as refusal:
            return Repro(result, False, f"no script: {refusal}")
        write_generated(script := script_path(result, self.folder), script_for(result, origin, program))
        timeout = 2 * origin.timeout + 60
        ran = self._run(script, timeout, program.variables)
        confirmed = result.signature is not None and _shows_failure(result.signature, ran)
        remark = (
            "it shows the failure" if confirmed else f"it does not show the failure here (exit status {ran.status})"
        )
        culprit = ""
        if self.bisects and confirmed and first_mode == result.mode and mode_named(result.mode).builds_kernels:
            longer = timeout * BISECT_RUNS
            culprit = bisected(result.outcome, lambda: self._run(script, longer, program.variables, "--bisect").culprit)
        is_private = source_of(result).is_the_users(origin)
        text = draft(result, first_mode, script, remark, ran.output, culprit, is_private=is_private)
        write_generated(script.with_suffix(".md"), text)
        lines = [f"{script}: {remark}" + (f"; bisected to {culprit}" if culprit else ""), *cautions(origin, program)]
        lines += [f"it ran confined by {guard_in_force()}"] * program.confined
        return Repro(result, confirmed, "\n    ".join(lines))

    def _run(self, script: Path, timeout: float, variables: Mapping[str, str], *arguments: str) -> _Ran:
        with tempfile.TemporaryDirectory(prefix="compile-suite-") as scratch, tempfile.TemporaryFile() as log:
            findings, deadline = Path(scratch, "findings.json"), time.monotonic() + timeout
            process = subprocess.Popen(
                [sys.executable, str(script), f"--scratch={scratch}", f"--findings={findings}", *arguments],
                env={**os.environ, **variables},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
            try:
                while process.poll() is None and time.monotonic() < deadline:
                    check_patience()
                    time.sleep(0.1)
                    if holds_more_than(process.pid, self.gib * 2**30):
                        break
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                status = process.wait()
            log.seek(0)
            found = json.loads(findings.read_bytes() or "{}") if findings.exists() else {}
            return _Ran(status, log.read().decode(errors="replace"), **found)
