"""Prepared processes to fork from.

Imports and warm-up are paid once, in a process that then only forks. A preparation that leaves a process unsafe to
fork (threads, CUDA, macOS) is repeated in each fork instead.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from compile_suite.isolation.messages import Reply, Request
from compile_suite.isolation.process import Process

STARTUP_TIMEOUT = 900.0


@dataclass(frozen=True)
class ForkServer:
    """Without a process there is no isolation, and requests are answered right here."""

    process: Process | None
    pending: tuple[Request[object], ...] = ()  # the preparations that each fork must still make

    def ask(self, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        """The answer to a request, from a process of its own."""
        if self.process is None:
            return request.answer()
        with contextlib.closing(self.process.fork()) as child:
            for preparation in self.pending:
                child.ask(preparation, stem.with_name(f"{stem.name}-start"), STARTUP_TIMEOUT)
            return child.ask(request, stem, timeout, watched=True)

    def extended(
        self, preparation: Request[object], can_fork: Request[bool], stem: Path, timeout: float, optional: bool = False
    ) -> ForkServer:
        """A server that has also made this preparation. An optional one only saves time, so no fork repeats it."""
        if self.process is None:
            preparation.answer()
            return self
        if not self.pending:
            with contextlib.ExitStack() as cleanup:
                child = cleanup.enter_context(contextlib.closing(self.process.fork()))
                child.ask(preparation, stem, timeout)
                if child.ask(can_fork, stem, STARTUP_TIMEOUT):
                    cleanup.pop_all()
                    return ForkServer(child)
        return self if optional else replace(self, pending=(*self.pending, preparation))
