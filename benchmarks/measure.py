"""Time and memory of a command."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_mib: float
    output: str
    cpu_seconds: float


def measure(
    command: list[str], directory: Path, memory: bool = False, status: int | None = 0, **variables: str
) -> Measured:
    """Memory is the proportional set size of the whole process tree, so that shared pages count once."""
    with tempfile.TemporaryFile("w+") as log:
        started, peak, cpu = time.perf_counter(), 0, _cpu_of_children()
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
        process = psutil.Popen(command, cwd=directory, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while memory and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(p.memory_full_info().pss for p in [process, *process.children(recursive=True)]))
            time.sleep(0.25)
        exited = process.wait()
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status not in (None, exited):
        raise SystemExit(f"{' '.join(command)} exited with {exited}:\n{output[-3000:]}")
    return Measured(seconds, peak / 2**20, output, _cpu_of_children() - cpu)


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
