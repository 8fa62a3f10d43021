"""Stopping: a signal unwinds the command as Ctrl-C does, and reaches a child in the foreground exactly once."""

from __future__ import annotations

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import psutil

_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1
_SETTLING = 0.2  # seconds; `timeout` signals its child and then the whole group
_SECONDS_FOR_LEFTOVERS = 10


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(signal.Signals(number).name)
        self.number = number


class Ended(NamedTuple):
    status: int
    signals: list[int]  # those that this process got meanwhile

    def raise_if_stopped(self) -> None:
        if self.signals:
            raise Stopped(self.signals[-1])


@contextlib.contextmanager
def _handling(numbers: Sequence[int], handler: Callable[[int, Any], object]) -> Iterator[None]:
    """One that is ignored, as under nohup, stays so."""
    earlier = {it: signal.signal(it, handler) for it in numbers if signal.getsignal(it) is not signal.SIG_IGN}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)


@contextlib.contextmanager
def unwinding() -> Iterator[None]:
    """SIGTERM and SIGHUP raise ``Stopped``, but only once, so that nothing cuts the cleaning up short."""
    stops: list[Stopped] = []

    def stop(number: int, _: object) -> None:
        if not stops:
            stops.append(Stopped(number))
            raise stops[0]

    with _handling(_STOPPING[1:], stop):
        yield
    if stops:  # pytest keeps it to itself
        raise stops[0]


def run_in_foreground(command: Sequence[Any], must_stop: Callable[[], bool] = bool, **options: Any) -> Ended:
    """Wait for the command, however long it takes over a signal. It gets SIGTERM once ``must_stop`` holds.

    It shares our terminal and process group, so it gets Ctrl-C by itself, and a second one would cut its save short. A
    signal that only this process got must be passed on. An idle process in the same group tells the two apart: it dies
    of the first kind alone.
    """
    pending: list[int] = []
    received: list[int] = []
    others: set[psutil.Process] = set()
    sys.stdout.flush()
    with _handling(_STOPPING, lambda number, _: pending.append(number)), contextlib.ExitStack() as witnesses:

        def new_witness() -> subprocess.Popen[bytes]:
            return witnesses.enter_context(subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE))

        witness, child = new_witness(), subprocess.Popen(command, preexec_fn=_end_with_parent, **options)
        while child.poll() is None:
            time.sleep(0.02)
            if must_stop():
                must_stop = bool
                child.terminate()
            if pending:
                with contextlib.suppress(psutil.Error):
                    others.update(psutil.Process(child.pid).children(recursive=True))
                time.sleep(_SETTLING)
                numbers, pending[:] = {*pending}, []
                received += numbers
                if (status := witness.poll()) is not None:
                    numbers, witness = numbers - {-status}, new_witness()
                for number in numbers:
                    child.send_signal(number)
        for process in others:  # what it had started by then, and has left behind
            with contextlib.suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + _SECONDS_FOR_LEFTOVERS
        while any(map(_is_alive, others)) and time.monotonic() < deadline:
            time.sleep(0.05)
    return Ended(child.returncode, received + pending)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _end_with_parent() -> None:
    if sys.platform == "linux":  # SIGKILL cannot be passed on
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
