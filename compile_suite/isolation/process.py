"""The client's handle on a child process."""

from __future__ import annotations

import contextlib
import math
import os
import pickle
import select
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import psutil

from compile_suite.isolation import channel, server
from compile_suite.isolation.memory import holds_more_than
from compile_suite.isolation.messages import Ask, Fork, Raised, Reap, Refused, Reply, Request, Returned
from compile_suite.isolation.patience import check_patience
from compile_suite.isolation.stacks import without_harness
from compile_suite.model.errors import Refusal

MEMORY_LIMIT = "MemoryLimit"  # in place of the name of a signal


class Lost(Exception):
    """A request got no answer."""

    def __init__(self, message: str, stack: str = "", signal: str = "", status: int = 1) -> None:
        super().__init__(message)
        self.stack, self.signal, self.status = stack, signal, status


class Died(Lost):
    """The process ended."""


class ServerLost(Died):
    """The process that it was forked from ended, so the request may be without blame."""


class OutOfMemory(Died):
    """It was stopped at its limit."""


class TimedOut(Lost):
    """The process was stopped at its deadline."""


class Broken(Lost):
    """The request raised. That is a fault of ours, since a program's errors are caught where it runs."""


def read_output(stem: Path, suffix: str = ".log") -> str:
    try:
        return stem.with_suffix(suffix).read_text("utf-8", "replace")
    except FileNotFoundError:
        return ""


def _last_words(stem: Path) -> str:
    stack = without_harness(read_output(stem, ".stack") or read_output(stem, ".sample"))
    output = [line[:300] for line in read_output(stem).splitlines()[-4:]]
    return "\n".join([stack, *(["Its last output:", *output] if output else [])])


class Process:
    def __init__(self, connection: socket.socket, pid: int, parent: Process | None) -> None:
        self._connection, self._pid, self._parent = connection, pid, parent
        self._lock = threading.Lock()
        self._released: set[int] = set()
        self._closed = False

    def fork(self) -> Process:
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            released, self._released = self._released, set()
            try:
                channel.send(self._connection, Fork(released), theirs.fileno())
                return Process(ours, channel.receive(self._connection)[0], self)
            except (EOFError, OSError):
                ours.close()
                raise ServerLost("the process that starts cells was killed") from None

    def ask(
        self, request: Request[Reply], stem: Path, timeout: float, watched: bool = False, gib: float = math.inf
    ) -> Reply:
        """The answer to a request. Its output and stack go to files beside ``stem``."""
        try:
            channel.send(self._connection, Ask(pickle.dumps(request), stem, watched))
            self._wait(stem, timeout, gib)
            reply: Returned | Refused | Raised = channel.receive(self._connection)[0]
        except (EOFError, OSError):
            cause, sign, status = self._cause_of_death()
            raise Died(cause, _last_words(stem), sign, status) from None
        if isinstance(reply, Refused):
            raise Refusal(reply.why)
        if isinstance(reply, Raised):
            raise Broken(f"compile-suite itself failed: {reply.error}", reply.traceback)
        return reply.value

    def hand_over(self, receiver: socket.socket) -> None:
        """The process ends when its new client hangs up."""
        with self._connection:
            channel.send(receiver, self._pid, self._connection.fileno())

    def close(self) -> None:
        if self._kill() and self._parent:
            with self._parent._lock:
                self._parent._released.add(self._pid)  # reaped at the next fork, so that nobody waits now

    def _kill(self) -> bool:
        if self._closed:
            return False
        self._closed = True
        with contextlib.suppress(OSError):
            os.killpg(self._pid, signal.SIGKILL)
        self._connection.close()
        return True

    def _wait(self, stem: Path, timeout: float, gib: float) -> None:
        deadline = time.monotonic() + timeout
        poller = select.poll()
        poller.register(self._connection, select.POLLIN)
        check_patience()
        while not poller.poll(100):
            check_patience()
            if self._has_died():  # a child of its own may still hold the socket open
                raise EOFError
            if holds_more_than(self._pid, gib * 2**30):
                raise self._stopped_at(gib, stem)
            if time.monotonic() > deadline:
                os.kill(self._pid, signal.SIGUSR1)
                time.sleep(0.2)
                raise TimedOut(f"no answer in {timeout:g} s", _last_words(stem))

    def _stopped_at(self, gib: float, stem: Path) -> OutOfMemory:
        os.kill(self._pid, signal.SIGUSR1)
        time.sleep(0.02)  # for its stack, and no longer, since it goes on taking memory
        self.close()
        why = f"the process was stopped at its memory limit of {gib:.3g} GiB, which COMPILE_SUITE_MEMORY_GIB sets"
        return OutOfMemory(why, _last_words(stem), MEMORY_LIMIT)

    def _has_died(self) -> bool:
        try:
            return psutil.Process(self._pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error:
            return True

    def _cause_of_death(self) -> tuple[str, str, int]:
        """In words, the name of the signal if it was one, and the exit status."""
        if not self._parent:
            raise ServerLost("the process that starts cells was killed")
        for _ in range(100):  # the socket closes just before the process ends
            if self._has_died():
                break
            time.sleep(0.02)
        self._kill()
        try:
            with self._parent._lock:
                channel.send(self._parent._connection, Reap(self._pid))
                status = channel.receive(self._parent._connection)[0]
        except (EOFError, OSError):
            raise ServerLost("the process died, and so did the one that started it") from None
        if status >= 0:
            return f"the process exited with status {status} before it finished", "", status
        name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
        return f"the process was killed by {name}" + ", as when memory runs out" * (name == "SIGKILL"), name, status


class Supervisor(Process):
    def __init__(self, scratch: Path, environment: dict[str, str]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self._popen = subprocess.Popen(
                server.command(theirs.fileno(), str(scratch)),
                pass_fds=[theirs.fileno()],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C must reach the client alone, which then hangs up
            )
        super().__init__(ours, self._popen.pid, None)

    def close(self) -> None:
        self._connection.close()
        self._popen.wait()
