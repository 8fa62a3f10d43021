"""Hands forks of one prepared process to other clients, so that they need not each prepare their own."""

from __future__ import annotations

import contextlib
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from compile_suite.isolation import channel
from compile_suite.isolation.fork_server import Parent
from compile_suite.isolation.patience import Abandoned, check_patience, until
from compile_suite.isolation.process import Lost, Process, ServerLost


class Lender:
    """It listens at once, and prepares in the background. If that gives no parent, borrowers are turned away."""

    def __init__(self, address: Path, prepare: Callable[[], Parent | None]) -> None:
        self._listener, self._closed = socket.socket(socket.AF_UNIX), threading.Event()
        self._listener.bind(str(address))
        self._listener.listen(socket.SOMAXCONN)
        self._listener.settimeout(0.05)
        self._thread = threading.Thread(target=self._serve, args=(prepare,), daemon=True)
        self._thread.start()

    def _serve(self, prepare: Callable[[], Parent | None]) -> None:
        with self._listener, contextlib.suppress(Abandoned, Lost), until(self._closed.is_set):
            parent = prepare()
            while parent:
                check_patience()
                with contextlib.suppress(OSError), self._listener.accept()[0] as borrower:
                    parent.fork().hand_over(borrower)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()


def borrow(address: Path) -> Process:
    """It waits for the lender to be ready. Raises ``ServerLost`` if that has nothing to lend."""
    try:
        with socket.socket(socket.AF_UNIX) as lender:
            lender.connect(str(address))
            pid, (descriptor,) = channel.receive(lender)
    except (EOFError, OSError):
        raise ServerLost("the process that starts cells is gone") from None
    return Process(socket.socket(fileno=descriptor), pid, None)
