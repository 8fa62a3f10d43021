"""The loop that every child process runs: answer a request, fork, or reap.

The first process is the supervisor. When its client goes away, for any reason, it kills all that descend from it.
"""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import io
import os
import pickle
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any, NoReturn

import psutil

from compile_suite.isolation import channel
from compile_suite.isolation.messages import Ask, Raised, Reap, Refused, Returned
from compile_suite.model.errors import Refusal

_PR_SET_CHILD_SUBREAPER = 36
_exit = os._exit
_stacks: list[int] = []  # the descriptor of the file for the current request's stack


def command(descriptor: int, scratch: str = "") -> list[str]:
    """How to start a server. Only the supervisor is given the scratch folder."""
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import main; main()"
    return [sys.executable, "-c", code, str(descriptor), scratch]


class _NoInput(io.TextIOBase):
    def read(self, *_: Any) -> NoReturn:
        raise EOFError("the program reads stdin, and a cell has none")

    readline = read

    @property
    def buffer(self) -> _NoInput:
        return self


def main() -> None:
    connection, scratch = socket.socket(fileno=int(sys.argv[1])), sys.argv[2]
    connection.set_inheritable(False)
    del sys.argv[1:]
    sys.stdin = _NoInput()
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)  # type: ignore[union-attr]
    if scratch and sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # orphans come here, not to init
    try:
        _serve(connection, fresh_children=bool(scratch))
    finally:
        if scratch:
            _kill_descendants()
            shutil.rmtree(scratch, ignore_errors=True)
        _exit(0)


def _serve(connection: socket.socket, fresh_children: bool) -> None:
    released: set[int] = set()
    while True:
        try:
            message, descriptors = channel.receive(connection)
        except (EOFError, OSError):
            return
        reply: object
        if isinstance(message, Ask):
            reply = _answer(message)
        elif isinstance(message, Reap):
            reply = os.waitstatus_to_exitcode(os.waitpid(message.pid, 0)[1])
        else:
            released = {pid for pid in released | message.released if not os.waitpid(pid, os.WNOHANG)[0]}
            if not (reply := os.fork()):
                connection.close()
                os.setsid()
                if fresh_children:
                    os.set_inheritable(descriptors[0], True)
                    os.execv(sys.executable, command(descriptors[0]))
                connection, released = socket.socket(fileno=descriptors[0]), set()
                connection.set_inheritable(False)
                continue
            os.close(descriptors[0])
        channel.send(connection, reply)


def _answer(asked: Ask) -> Returned | Refused | Raised:
    stem = asked.stem
    log = os.open(stem.with_suffix(".log"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    stack = os.open(stem.with_suffix(".stack"), os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    faulthandler.enable(stack)
    faulthandler.register(signal.SIGUSR1, stack)
    faulthandler.register(signal.SIGTERM, stack, chain=True)
    while _stacks:
        os.close(_stacks.pop())
    _stacks.append(stack)

    def exit_with_stack(status: int) -> NoReturn:
        faulthandler.dump_traceback(_stacks[0])
        _exit(status)

    if asked.watched:
        os._exit = exit_with_stack
        with contextlib.suppress(OSError):  # when memory runs out, the kernel should pick this process
            Path("/proc/self/oom_score_adj").write_text("1000")
        threading.Thread(target=_sample, args=(threading.get_ident(), stem.with_suffix(".sample")), daemon=True).start()
    try:
        return Returned(pickle.loads(asked.request).answer())
    except Refusal as refusal:
        return Refused(str(refusal))
    except BaseException as error:
        return Raised(f"{type(error).__name__}: {error}".partition("\n")[0], traceback.format_exc())
    finally:
        for stream in (sys.__stdout__, sys.__stderr__):
            with contextlib.suppress(ValueError, OSError, AttributeError):
                stream.flush()  # type: ignore[union-attr]


def _sample(thread: int, path: Path) -> None:
    """SIGKILL runs no handler, so keep a recent stack on disk."""
    while True:
        time.sleep(0.25)
        frames = traceback.walk_stack(sys._current_frames()[thread])
        lines = [f'  File "{f.f_code.co_filename}", line {line} in {f.f_code.co_name}\n' for f, line in frames]
        with contextlib.suppress(OSError):
            path.with_suffix(".next").write_text("Last sample (most recent call first):\n" + "".join(lines), "utf-8")
            path.with_suffix(".next").replace(path)


def _kill_descendants() -> None:
    for _ in range(100):
        if not (descendants := psutil.Process().children(recursive=True)):
            return
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
