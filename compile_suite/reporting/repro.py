"""Writes a script and a report draft for each failing cell, and runs the script to see that it shows the failure."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from compile_suite.model import Outcome, Refusal, Result
from compile_suite.model.files import safe_name, write_atomically
from compile_suite.reporting.repro_script import script_for
from compile_suite.reporting.text import fenced, markdown

_BISECT_RUNS = 40


@dataclass
class Repro:
    result: Result
    confirmed: bool
    remark: str


def _run(script: Path, timeout: float, *arguments: str) -> tuple[int, str]:
    with tempfile.TemporaryFile() as log:
        command = [sys.executable, str(script), *arguments]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(timeout)
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        log.seek(0)
        return process.wait(), log.read().decode(errors="replace")


def _shows_failure(result: Result, status: int, output: str) -> bool:
    finished = re.search(r"compiled (agrees with|differs from) eager", output)
    if result.outcome in (Outcome.CRASH, Outcome.TIMEOUT):
        timed_out = status == -signal.SIGALRM
        return "running compiled" in output and not finished and timed_out == (result.outcome is Outcome.TIMEOUT)
    if not finished or status != 1:
        return False
    # An error that the script itself causes must not pass for the failure.
    raised = re.search(r"^compiled: raises (\w+)", output, re.MULTILINE)
    return raised is None or raised[1] in result.message


def _excerpt(output: str) -> str:
    """The end of the output, or the start of a stack dump, which has the most recent call first."""
    dump = re.search(r"^(Fatal Python error|.*\(most recent call first\))", output, re.MULTILINE)
    return output[dump.start() :][:2000] if dump else output[-2000:]


def _draft(result: Result, first_mode: str, script: Path, repro: Repro, output: str, culprit: str) -> str:
    facts = {
        "torch": result.torch,
        "Device": result.device,
        "Mode": result.mode,
        "First failing mode": first_mode,
        "Bisected to": culprit,
        "Existing report": result.xfail.get("issue", ""),
    }
    return "\n".join(
        [
            f"# torch.compile ({markdown(result.mode)}): {result.outcome} in {markdown(result.scenario)}\n",
            *(f"- {name}: {markdown(value)}" for name, value in facts.items() if value),
            "\n## Expected\n\nThe compiled program behaves as the eager one does.\n\n## Seen\n",
            fenced("\n".join([result.message, *(str(d) for d in result.differences[1:] if d.red)])),
            f"\n## To reproduce\n\nRun {markdown(script.name)}. {markdown(repro.remark.capitalize())}. It prints:\n",
            fenced(_excerpt(output)),
            "\n## Versions\n\nAdd the output of `python -m torch.utils.collect_env` from the machine that failed.\n",
        ]
    )


def write_repro(result: Result, first_mode: str, folder: Path, bisect: bool) -> Repro:
    try:
        text = script_for(result)
    except Refusal as refusal:
        return Repro(result, False, f"no script: {refusal}")
    script = folder / f"{safe_name(f'{result.scenario} {result.environment} {result.mode}/')}.py"
    write_atomically(script, text)
    timeout = 2 * float(result.origin["timeout"]) + 60
    status, output = _run(script, timeout)
    confirmed = _shows_failure(result, status, output)
    remark = "it shows the failure" if confirmed else f"it does not show the failure here (exit status {status})"
    repro, culprit = Repro(result, confirmed, remark), ""
    if bisect and confirmed and first_mode == result.mode == "inductor":
        if result.outcome in (Outcome.CRASH, Outcome.TIMEOUT):
            culprit = f"nothing: the bisector runs in one process, so it cannot follow a {result.outcome}"
        else:
            found = re.search(r"^bisected: (.*)", _run(script, timeout * _BISECT_RUNS, "--bisect")[1], re.MULTILINE)
            culprit = found[1] if found else "nothing: the bisector failed"
    write_atomically(script.with_suffix(".md"), _draft(result, first_mode, script, repro, output, culprit))
    repro.remark = f"{script}: {remark}" + (f"; bisected to {culprit}" if culprit else "")
    return repro
