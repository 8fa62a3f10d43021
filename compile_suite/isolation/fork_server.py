"""Prepared processes to fork from.

Imports and warm-up are paid once, in a process that then only forks. A preparation that leaves a process unsafe to
fork (threads, CUDA, macOS) is repeated in each fork instead.
"""

from __future__ import annotations

import contextlib
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from compile_suite.isolation.messages import Reply, Request
from compile_suite.isolation.process import Process, ServerLost

STARTUP_TIMEOUT = 900.0


class Parent:
    """A process that forks, and is started again if something has killed it."""

    def __init__(self, start: Callable[[], Process]) -> None:
        self._start, self._lock = start, threading.Lock()
        self.process = start()

    def fork(self) -> Process:
        with self._lock:
            try:
                return self.process.fork()
            except ServerLost:
                self.process.close()
                self.process = self._start()
                return self.process.fork()

    def close(self) -> None:
        self.process.close()


@dataclass(frozen=True)
class ForkServer:
    """Without a parent there is no isolation, and requests are answered right here."""

    parent: Parent | None
    pending: tuple[Request[object], ...] = ()  # the preparations that each fork must still make
    gib: float = math.inf  # of memory, for each process

    def ask(self, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        """The answer to a request, from a process of its own."""
        if self.parent is None:
            return request.answer()
        with contextlib.suppress(ServerLost):  # once may be bad luck, and twice is the request's doing
            return self._ask_fork(self.parent, request, stem, timeout)
        return self._ask_fork(self.parent, request, stem, timeout)

    def _ask_fork(self, parent: Parent, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        with contextlib.closing(self.prepared_fork(parent, stem)) as child:
            return child.ask(request, stem, timeout, watched=True, gib=self.gib)

    def prepared_fork(self, parent: Parent, stem: Path) -> Process:
        with contextlib.ExitStack() as cleanup:
            child = cleanup.enter_context(contextlib.closing(parent.fork()))
            for preparation in self.pending:
                child.ask(preparation, stem.with_name(f"{stem.name}-start"), STARTUP_TIMEOUT, gib=self.gib)
            cleanup.pop_all()
            return child

    def extended(
        self, preparation: Request[object], can_fork: Request[bool], stem: Path, timeout: float, optional: bool = False
    ) -> ForkServer:
        """A server that has also made this preparation. An optional one only saves time, so no fork repeats it."""
        if (parent := self.parent) is None:
            preparation.answer()
            return self

        def start() -> Process:
            with contextlib.ExitStack() as cleanup:
                child = cleanup.enter_context(contextlib.closing(parent.fork()))
                child.ask(preparation, stem, timeout, gib=self.gib)
                cleanup.pop_all()
                return child

        if not self.pending:
            with contextlib.ExitStack() as cleanup:
                prepared = cleanup.enter_context(contextlib.closing(Parent(start)))
                if prepared.process.ask(can_fork, stem, STARTUP_TIMEOUT):
                    cleanup.pop_all()
                    return replace(self, parent=prepared)
        return self if optional else replace(self, pending=(*self.pending, preparation))
