"""Starts the processes that runs fork from, and refuses an environment that cannot work. No torch."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from compile_suite.caches.limit import kept_small
from compile_suite.caches.store import cache_dir
from compile_suite.devices.machine import memory_limit_gib
from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.execution import startup
from compile_suite.execution.jobs import Surroundings
from compile_suite.files.room import check_room, refusing_full_disk
from compile_suite.isolation.fork_server import STARTUP_TIMEOUT, ForkServer, Parent
from compile_suite.isolation.lending import Lender, borrow
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Lost, Process, Supervisor
from compile_suite.model import Mode, Refusal

_CHILD_DEFAULTS = {
    "PYTHONHASHSEED": "0",
    "OMP_WAIT_POLICY": "PASSIVE",  # idle OpenMP threads must not spin on the other workers' cores
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asks whether CUDA is there without starting it
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",  # the driver makes contexts one at a time, and each in a third of the time
}
_NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Launcher:
    """Owns the scratch folder and every child process. Threads may share one."""

    def __init__(
        self, imports: tuple[str, ...] = (), cold: bool = False, in_process: bool = False, ahead: tuple[str, ...] = ()
    ) -> None:
        """``imports`` are the user's. ``ahead`` are those that the programs will want anyway."""
        gib = memory_limit_gib()
        with refusing_full_disk():
            self._scratch = tempfile.TemporaryDirectory(prefix="compile-suite-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self.imports, self._modules = imports, (*ahead, *imports)
        self.in_process = in_process
        scratch = Path(self._scratch.name)
        self.cache = scratch / "cache" if cold else cache_dir()
        self._closing = contextlib.ExitStack()
        self._closing.enter_context(kept_small(self.cache))
        self._overrides: dict[str, str] = {}
        self._first_variables = {*os.environ}
        environment = {**self._variables(self.cache), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor")}
        self._supervisor = None if in_process else Parent(lambda: Supervisor(scratch, environment))
        self.server = ForkServer(self._supervisor, gib=gib)
        self._with_variables: dict[startup.Variables, ForkServer] = {}
        self.torch_version = ""

    def _variables(self, cache: Path) -> dict[str, str]:
        """Triton finds its kernels by their content, but fails where it cannot write them."""
        triton = (cache if os.access(cache, os.W_OK) else Path(self._scratch.name)) / "triton"
        return {**_CHILD_DEFAULTS, "TRITON_CACHE_DIR": str(triton), **os.environ, **self._overrides}

    def surroundings(self, cache: Path) -> Surroundings:
        variables = self._variables(cache)
        return Surroundings(os.getcwd(), variables, frozenset(self._first_variables - {*variables}))

    def new_stem(self) -> Path:
        """A place for the files of one run."""
        folder = Path(self._scratch.name, str(next(self._numbers)))
        with refusing_full_disk():
            check_room(folder.parent)
            folder.mkdir()
        return folder / "run"

    def prepare(self, needs: Iterable[tuple[str, Mode]], lender: Path | None = None) -> None:
        """Get ready for these pairs of device and mode, or refuse with what is missing.

        ``lender`` is the address of a launcher that is getting ready for at least those.
        """
        needs = sorted(set(needs), key=lambda need: (need[0], need[1].name))
        compiles = any(mode.compiles for _, mode in needs)
        if compiles and (switch := switch_in_environment()):
            raise Refusal(switch)
        try:
            if not (is_borrowed := bool(lender and self._borrow(lender))):
                self._import(tuple({device for device, _ in needs} or {"cpu"}))
            self.torch_version = self.ask(request(startup.check_devices, needs))
            if not (self.in_process or is_borrowed):
                self._extend(request(startup.import_ahead, needs), optional=True)
                if compiles and self.ask(request(startup.can_warm_up)):
                    self._warm_up(needs)
            self.ask(request(startup.check_modes, needs, self.cache))
        except Lost as lost:
            raise Refusal(f"torch cannot be started: {lost}\n{lost.stack}".rstrip()) from None

    def lend(self, needs: startup.Needs) -> Path:
        """Prepare in the background, for other clients. Returns the address, or raises ``OSError``."""

        def prepared() -> Parent | None:
            with contextlib.suppress(Refusal):  # what a borrower needs may still work
                self.prepare(needs)
                return None if self.server.pending or self._overrides else self.server.parent
            return None

        address = Path(self._scratch.name, "lender")
        self._closing.callback(Lender(address, prepared).close)
        return address

    def _borrow(self, lender: Path) -> bool:
        path = [*sys.path]

        def start() -> Process:
            process = borrow(lender)
            process.ask(request(startup.import_modules, (), path), self.new_stem(), STARTUP_TIMEOUT)
            return process

        try:
            parent = Parent(start)
        except Lost:
            return False
        self._closing.callback(parent.close)
        self.server = replace(self.server, parent=parent)
        return True

    def ask(self, question: Request[Reply]) -> Reply:
        """The answer from a process of its own, which has imported torch and no program."""
        return self.server.ask(question, self.new_stem(), STARTUP_TIMEOUT)

    def confining(self, question: Request[Reply], for_ranks: bool = False) -> Request[Reply]:
        """The same request, whose process can from then on write only to our scratch and caches, and send nothing."""
        assert not self.in_process
        return request(startup.answer_confined, question, Path(self._scratch.name), self.cache, for_ranks)

    def server_with(self, variables: startup.Variables) -> ForkServer:
        """One that had these variables when it imported torch, which reads many only then."""
        if variables and variables not in self._with_variables:
            importing = request(startup.import_modules, self._modules, sys.path, (*self._overrides.items(), *variables))
            bare, can_fork = replace(self.server, parent=self._supervisor, pending=()), startup.is_safe_to_fork
            server = bare.extended(importing, request(can_fork, ("cpu",)), self.new_stem(), STARTUP_TIMEOUT)
            self._with_variables[variables] = server
        return self._with_variables.get(variables, self.server)

    def server_after(self, loading: Request[None], timeout: float, variables: startup.Variables = ()) -> ForkServer:
        return self.server_with(variables).extended(loading, request(startup.is_safe_to_fork), self.new_stem(), timeout)

    def stock_process(self, caches: Path) -> Process:
        """A new Python with the user's variables and none of our defaults, whose compiler caches in that folder."""
        assert self._supervisor
        folders = {"TORCHINDUCTOR_CACHE_DIR": str(caches), "TRITON_CACHE_DIR": str(caches / "triton")}
        variables = (*{**os.environ, **self._overrides, **folders}.items(),)
        starting = request(startup.start_as_users_do, self.imports, sys.path, variables, caches)
        return ForkServer(self._supervisor, (starting,)).prepared_fork(self._supervisor, self.new_stem())

    def release(self, server: ForkServer) -> None:
        """One from ``server_after``."""
        if server.parent and all(
            server.parent is not it.parent for it in (self.server, *self._with_variables.values())
        ):
            server.parent.close()

    def _import(self, devices: tuple[str, ...]) -> None:
        bare = self.server
        self._extend(request(startup.import_modules, self._modules, sys.path), devices=devices)
        wants_cuda = any(device.partition(":")[0] == "cuda" for device in devices)
        if not (self.in_process or wants_cuda) and self.ask(request(startup.cuda_is_a_mirage)):
            if self.server.parent and self.server.parent is not bare.parent:
                self.server.parent.close()
            self.server, self._overrides = bare, _NO_GPU
            self._extend(request(startup.import_modules, self._modules, sys.path, (*_NO_GPU.items(),)), devices=devices)

    def _warm_up(self, needs: startup.Needs) -> None:
        for assuming in (True, False):
            with contextlib.suppress(Lost, Refusal):  # check_modes words the complaint, if there is one
                return self._extend(request(startup.warm_up, needs, self.cache, assuming), optional=True)

    def _extend(self, preparation: Request[None], optional: bool = False, devices: tuple[str, ...] = ()) -> None:
        can_fork = request(startup.is_safe_to_fork, devices)
        self.server = self.server.extended(preparation, can_fork, self.new_stem(), STARTUP_TIMEOUT, optional)

    def close(self) -> None:
        self._closing.close()
        if self._supervisor:
            self._supervisor.close()
        self._scratch.cleanup()
