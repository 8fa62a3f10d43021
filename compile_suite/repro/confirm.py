"""Writes a script and a report draft for each failing cell, and runs the script to see that it shows the failure."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compile_suite.files.text import safe_name, write_atomically
from compile_suite.model import Outcome, Refusal, Result, Signature
from compile_suite.modes import mode_named
from compile_suite.repro.draft import draft
from compile_suite.repro.script import origin_of, script_for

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


def _run(script: Path, timeout: float, *arguments: str) -> _Ran:
    with tempfile.TemporaryFile() as log, tempfile.NamedTemporaryFile() as findings:
        command = [sys.executable, str(script), f"--findings={findings.name}", *arguments]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return _Ran(process.wait(), log.read().decode(errors="replace"), **json.loads(findings.read() or "{}"))


def _shows_failure(signature: Signature, ran: _Ran) -> bool:
    if signature.kind is None:  # a crash or a hang
        timed_out = ran.status == -signal.SIGALRM
        return ran.started and ran.agrees is None and timed_out == (signature.outcome is Outcome.TIMEOUT)
    # An error that the script itself causes must not pass for the failure.
    return ran.agrees is False and ran.error_type in ("", signature.error_type)


def script_path(result: Result, folder: Path) -> Path:
    name = " ".join(filter(None, [result.scenario, result.sample_name]))
    return folder / f"{safe_name(f'{name} {result.environment} {result.column}/')}.py"


def bisected(outcome: Outcome, bisect: Callable[[], str]) -> str:
    if outcome in (Outcome.CRASH, Outcome.TIMEOUT):
        return f"nothing: the bisector runs in one process, so it cannot follow a {outcome}"
    return bisect() or "nothing: the bisector failed"


def write_repro(result: Result, first_mode: str, folder: Path, bisect: bool) -> Repro:
    try:
        origin = origin_of(result)
        text = script_for(result, origin)
    except Refusal as refusal:
        return Repro(result, False, f"no script: {refusal}")
    script = script_path(result, folder)
    write_atomically(script, text)
    timeout = 2 * origin.timeout + 60
    ran = _run(script, timeout)
    confirmed = result.signature is not None and _shows_failure(result.signature, ran)
    remark = "it shows the failure" if confirmed else f"it does not show the failure here (exit status {ran.status})"
    culprit = ""
    if bisect and confirmed and first_mode == result.mode and mode_named(result.mode).builds_kernels:
        culprit = bisected(result.outcome, lambda: _run(script, timeout * BISECT_RUNS, "--bisect").culprit)
    write_atomically(script.with_suffix(".md"), draft(result, first_mode, script, remark, ran.output, culprit))
    return Repro(result, confirmed, f"{script}: {remark}" + (f"; bisected to {culprit}" if culprit else ""))
