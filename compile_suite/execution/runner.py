"""Where the engine's requests are answered. No torch."""

from __future__ import annotations

import threading
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from compile_suite.execution.jobs import Program, Surroundings
from compile_suite.execution.launcher import Launcher
from compile_suite.isolation.fork_server import ForkServer
from compile_suite.isolation.messages import Reply, Request

_SERVERS_KEPT = 4
_BEYOND_DECLARED = 1.25  # a scenario that says how much memory it needs may pass the limit


class Runner(Protocol):
    """All that the engine needs from outside, so that its decisions can be tested in one process."""

    torch_version: str
    cache: Path
    imports: tuple[str, ...]  # the modules that the user asked for
    isolates: bool  # whether each request gets a process of its own

    def new_stem(self) -> Path:
        """A place for the files of one run, in a folder of its own."""

    def surroundings(self) -> Surroundings | None: ...

    def ask(self, program: Program, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        """The answer, from a process that has loaded the program. Raises ``Lost`` if there is none."""


class ForkingRunner:
    """Keeps a fork server for each of the last few files that programs came from. Threads may share one."""

    def __init__(self, launcher: Launcher) -> None:
        self.torch_version, self.cache, self.isolates = launcher.torch_version, launcher.cache, not launcher.in_process
        self.imports, self._launcher = launcher.imports, launcher
        self._servers: dict[Request[None], ForkServer] = {}
        self._starting = threading.Lock()

    def new_stem(self) -> Path:
        return self._launcher.new_stem()

    def surroundings(self) -> Surroundings | None:
        return self._launcher.surroundings(self.cache) if self.isolates else None

    def ask(self, program: Program, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        with self._starting:
            loading = program.loading()
            server = self._server_after(self._launcher.confining(loading) if program.confined else loading, timeout)
        declared = program.options.memory_gib * _BEYOND_DECLARED
        return replace(server, gib=max(server.gib, declared)).ask(request, stem, timeout)

    def _server_after(self, loading: Request[None], timeout: float) -> ForkServer:
        if loading not in self._servers:
            if len(self._servers) == _SERVERS_KEPT:
                oldest = self._servers.pop(next(iter(self._servers)))
                if oldest.parent and oldest.parent is not self._launcher.server.parent:
                    oldest.parent.close()
            self._servers[loading] = self._launcher.server_after(loading, timeout)
        return self._servers[loading]
