"""Ends a script at ``--stop-after``, whichever thread makes the call, and lets it finish what it is doing. No torch."""

from __future__ import annotations

import atexit
import contextlib
import math
import os
import signal
import sys
import threading
import time
from typing import NoReturn

import psutil

_SIGNAL = signal.SIGURG  # no script has a use for it, and it wakes a thread that waits
_WAITING, _HANGING = 2, 10  # seconds without work
_MOST_PATIENCE = 60  # seconds for a main thread that never rests
_IDLE = 0.05  # of one core
_stopping = threading.Lock()


def prepare_to_stop() -> None:
    """In the main thread."""
    signal.signal(
        _SIGNAL, lambda *_: sys.exit(0) if _stopping.locked() and threading.main_thread().is_alive() else None
    )


def stop_script() -> NoReturn:
    if _stopping.acquire(blocking=False):
        exiting = threading.Event()
        atexit.register(exiting.set)  # the last to be registered is the first to run
        arguments = (threading.current_thread() is threading.main_thread(), exiting)
        threading.Thread(target=_end_the_rest, args=arguments, daemon=True).start()
    sys.exit(0)


def _end_the_rest(main_is_stopped: bool, exiting: threading.Event) -> None:
    """Other threads may wait for ever on the one that was stopped. But while there is work, it may be a save."""
    if not main_is_stopped:
        _wait_for_quiet(_WAITING, _MOST_PATIENCE)
        if not exiting.is_set():
            signal.pthread_kill(threading.main_thread().ident or 0, _SIGNAL)
    _wait_for_quiet(_HANGING)
    if not exiting.is_set():
        atexit._run_exitfuncs()
        os._exit(0)


def _wait_for_quiet(seconds: float, at_most: float = math.inf) -> None:
    deadline = time.monotonic() + at_most
    while time.monotonic() < deadline:
        cpu, written = _work()
        time.sleep(seconds)
        later_cpu, later_written = _work()
        if abs(later_cpu - cpu) < _IDLE * seconds and later_written == written:
            return


def _work() -> tuple[float, int]:
    """The seconds of CPU and the bytes written so far, with those of the processes that the script started."""
    cpu, written = 0.0, 0
    for process in (own := psutil.Process(), *own.children(recursive=True)):
        with contextlib.suppress(psutil.Error, AttributeError):  # macOS does not count writes
            cpu += sum(process.cpu_times()[:4])
            written += process.io_counters().write_chars
    return cpu, written
