"""Prepared processes to fork runs from. No torch.

Imports and warm-up are paid once, in a process that then only forks. A step that leaves a process unsafe to fork
(threads, CUDA, macOS) is repeated in each run instead.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.execution import server
from compile_suite.execution.process import Lost, Process, Step, Supervisor
from compile_suite.model import Refusal
from compile_suite.model.files import cache_dir
from compile_suite.model.modes import is_compiled

_STARTUP_TIMEOUT = 900.0
_STARTUP = "compile_suite.execution.startup"
_CHILD_DEFAULTS = {
    "PYTHONHASHSEED": "0",
    "OMP_WAIT_POLICY": "PASSIVE",  # idle OpenMP threads must not spin on the other workers' cores
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # asks whether CUDA is there without starting it
}


@dataclass(frozen=True)
class Layer:
    """A process to fork from, and the steps that each fork must still take. Without a process, steps run here."""

    process: Process | None
    pending: tuple[Step, ...] = ()
    devices: tuple[str, ...] = ()  # those to try in a fork, for the step that imports torch

    def run(self, step: Step, stem: Path, timeout: float) -> Any:
        if self.process is None:
            return server.resolve(step.function)(*step.arguments)
        with contextlib.closing(self.process.fork()) as child:
            for preparation in self.pending:
                child.call(preparation, stem.with_name(f"{stem.name}-start"), _STARTUP_TIMEOUT)
            return child.call(step, stem, timeout, sample_stack=True)

    def extended(self, step: Step, stem: Path, timeout: float, optional: bool = False) -> Layer:
        """A layer that has also taken ``step``. An optional step only saves time, so it is never repeated."""
        if self.process is None:
            self.run(step, stem, timeout)
            return self
        if not self.pending:
            with contextlib.ExitStack() as cleanup:
                child = cleanup.enter_context(contextlib.closing(self.process.fork()))
                child.call(step, stem, timeout)
                if child.call(Step(f"{_STARTUP}:is_safe_to_fork", (self.devices,)), stem, _STARTUP_TIMEOUT):
                    cleanup.pop_all()
                    return Layer(child)
        return self if optional else replace(self, pending=(*self.pending, step))


class Launcher:
    """Owns the scratch folder and every child process. Threads may share one."""

    def __init__(self, imports: tuple[str, ...] = (), cold: bool = False, in_process: bool = False) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="compile-suite-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self._imports = imports
        self.in_process = in_process
        scratch = Path(self._scratch.name)
        self.cache = scratch / "cache" if cold else cache_dir()
        self._defaults = {**_CHILD_DEFAULTS, "TRITON_CACHE_DIR": str(scratch / "triton")}
        environment = {**self.environment(), "TORCHINDUCTOR_CACHE_DIR": str(scratch / "inductor")}
        self._supervisor = None if in_process else Supervisor(scratch, environment)
        self.layer = Layer(self._supervisor)
        self.torch_version = ""

    def environment(self) -> dict[str, str]:
        return {**self._defaults, **os.environ}

    def new_stem(self) -> Path:
        """A place for the files of one run."""
        folder = Path(self._scratch.name, str(next(self._numbers)))
        folder.mkdir()
        return folder / "run"

    def prepare(self, needs: Iterable[tuple[str, str]]) -> None:
        """Get ready for these pairs of device and mode, or refuse with what is missing."""
        needs = sorted(set(needs))
        modes = sorted({mode for _, mode in needs})
        if any(map(is_compiled, modes)) and (switch := switch_in_environment()):
            raise Refusal(switch)
        try:
            self.layer = replace(self.layer, devices=tuple({device for device, _ in needs}))
            modules = ("compile_suite.execution.recording", *self._imports)
            self._extend(Step(f"{_STARTUP}:import_modules", (modules, sys.path)))
            self.torch_version = self._run(Step(f"{_STARTUP}:check_devices", (needs,)))
            if not self.in_process:
                self._extend(Step(f"{_STARTUP}:import_ahead", (needs,)), optional=True)
                if any(map(is_compiled, modes)) and self.ask("can_warm_up"):
                    self._warm_up(needs)
            self._run(Step(f"{_STARTUP}:check_modes", (needs, self.cache)))
        except Lost as lost:
            raise Refusal(f"torch cannot be started: {lost}\n{lost.stack}".rstrip()) from None

    def _warm_up(self, needs: list[tuple[str, str]]) -> None:
        for assuming in (True, False):
            with contextlib.suppress(Lost, Refusal):  # check_modes words the complaint, if there is one
                return self._extend(Step(f"{_STARTUP}:warm_up", (needs, self.cache, assuming)), optional=True)

    def _extend(self, step: Step, optional: bool = False) -> None:
        self.layer = self.layer.extended(step, self.new_stem(), _STARTUP_TIMEOUT, optional)

    def _run(self, step: Step) -> Any:
        return self.layer.run(step, self.new_stem(), _STARTUP_TIMEOUT)

    def ask(self, function: str, *arguments: Any) -> Any:
        """The answer of a function in ``startup``, from a process of its own."""
        return self._run(Step(f"{_STARTUP}:{function}", arguments))

    def close(self) -> None:
        if self._supervisor:
            self._supervisor.close()
        self._scratch.cleanup()
