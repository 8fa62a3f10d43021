"""Time, memory and disk of a command."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import psutil

Reading = TypeVar("Reading")


class Measured(NamedTuple):
    seconds: float
    peak_mib: float
    output: str
    cpu_seconds: float


def measure(
    command: list[str], directory: Path, memory: bool = False, status: int | None = 0, **variables: str
) -> Measured:
    with tempfile.TemporaryFile("w+") as log:
        started, peak, cpu = time.perf_counter(), 0.0, _cpu_of_children()
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **variables}
        process = psutil.Popen(command, cwd=directory, env=environment, stdout=log, stderr=subprocess.STDOUT)
        while memory and process.poll() is None:
            peak = max(peak, mib_of_children())
            time.sleep(0.25)
        exited = process.wait()
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if status not in (None, exited):
        raise SystemExit(f"{' '.join(command)} exited with {exited}:\n{output[-3000:]}")
    return Measured(seconds, peak, output, _cpu_of_children() - cpu)


@contextlib.contextmanager
def sampled(read: Callable[[], Reading], seconds: float) -> Iterator[list[Reading]]:
    readings, ended = [read()], threading.Event()

    def watch() -> None:
        while not ended.wait(seconds):
            readings.append(read())

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        ended.set()


def mib_of_children() -> float:
    """The proportional set size, so that shared pages count once."""
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 2**20


def size_of(folder: Path) -> int:
    """Without torch's precompiled header, which plain torch.compile leaves there too."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names if "precompiled_headers" not in parent else ():
            with contextlib.suppress(OSError):
                total += os.path.getsize(os.path.join(parent, name))
    return total


def _cpu_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system
