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
from compile_suite.isolation.process import Lost, Process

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
        self._servers: dict[object, ForkServer] = {}
        self._starting = threading.Lock()

    def new_stem(self) -> Path:
        return self._launcher.new_stem()

    def surroundings(self) -> Surroundings | None:
        return self._launcher.surroundings(self.cache) if self.isolates else None

    def ask(self, program: Program, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        return self.server_for(program, timeout).ask(request, stem, timeout)

    def server_for(self, program: Program, timeout: float) -> ForkServer:
        loading = program.loading()
        if program.confined:
            loading = self._launcher.confining(loading, bool(program.options.ranks))
        with self._starting:
            if (key := (loading, program.early_variables)) not in self._servers:
                if len(self._servers) == _SERVERS_KEPT:
                    self._launcher.release(self._servers.pop(next(iter(self._servers))))
                self._servers[key] = self._launcher.server_after(loading, timeout, program.early_variables)
            server = self._servers[key]
        gib = server.gib / max(1, program.options.ranks)
        return replace(server, gib=max(gib, program.options.memory_gib * _BEYOND_DECLARED))


class StandingRunner:
    """One process answers all requests, and so keeps what it has compiled. If it is lost, another takes its place."""

    def __init__(self, runner: ForkingRunner) -> None:
        self.torch_version, self.cache, self.imports = runner.torch_version, runner.cache, runner.imports
        self.isolates, self.new_stem, self.surroundings = runner.isolates, runner.new_stem, runner.surroundings
        self.home = runner.new_stem().parent  # for the files that outlast a run
        self._runner, self._process = runner, list[Process]()

    def ask(self, program: Program, request: Request[Reply], stem: Path, timeout: float) -> Reply:
        server, is_new = self._runner.server_for(program, timeout), not self._process
        assert server.parent
        self._process = self._process or [server.prepared_fork(server.parent, stem)]
        try:
            return self._process[0].ask(request, stem, timeout, watched=is_new, gib=server.gib)
        except Lost:
            self.close()
            raise

    def close(self) -> None:
        while self._process:
            self._process.pop().close()
