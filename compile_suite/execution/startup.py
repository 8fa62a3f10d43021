"""What a child process does before any cell: import, warm up, and check that devices and modes work.

The client imports this module to name its functions in requests, so each imports torch for itself.
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from compile_suite.isolation.messages import Reply, Request
from compile_suite.model import Mode, Refusal
from compile_suite.modes import AOT, MODES

Needs = list[tuple[str, Mode]]
Variables = tuple[tuple[str, str], ...]

_warmed: set[tuple[str, Mode]] = set()


@dataclass
class DeviceReport:
    problem: str = ""
    summary: str = ""
    toolchains: dict[str, str] = field(default_factory=dict)  # what is wrong with each mode that needs one
    capabilities: list[str] = field(default_factory=list)


@contextlib.contextmanager
def _uncollected() -> Iterator[None]:
    """Starting up makes little garbage, and collecting is a fifth of its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@_uncollected()
def import_modules(modules: tuple[str, ...], path: list[str], variables: Variables = ()) -> None:
    os.environ.update(variables)
    _search_in(path)
    with _importing("torch"):
        import torch._dynamo  # noqa: F401

        import compile_suite.execution.child  # noqa: F401
    _import_all(modules)


def start_as_users_do(modules: tuple[str, ...], path: list[str], variables: Variables, scratch: Path) -> None:
    os.environ.clear()
    os.environ.update(variables)
    tempfile.gettempdir()  # Python keeps the answer, so Inductor still finds its precompiled headers
    os.environ["TMPDIR"] = str(scratch)  # a package is unpacked there, and may be left
    _search_in(path)
    _import_all(("torch", *modules))


def _search_in(path: list[str]) -> None:
    sys.path[:] = path
    if os.getcwd() not in path:  # as for a backend that is given as MODULE:FUNCTION
        sys.path.append(os.getcwd())


def _import_all(modules: tuple[str, ...]) -> None:
    for module in modules:
        with _importing(module):
            importlib.import_module(module)


@contextlib.contextmanager
def _importing(module: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Refusal(f"{sys.executable} cannot import {module}: {type(error).__name__}: {error}") from None


def answer_confined(question: Request[Reply], scratch: Path, cache: Path, for_ranks: bool) -> Reply:
    from compile_suite.standalone.confinement import Confinement

    caches = [cache / name for name in ("kernels", "probes", "triton")]  # the user may keep more beside them
    with contextlib.suppress(OSError):  # an entry that cannot be written is a miss
        for folder in caches:
            folder.mkdir(parents=True, exist_ok=True)
    triton = caches[-1] if os.access(caches[-1], os.W_OK) else scratch / "triton"
    Confinement(str(scratch), [*map(str, caches)], {"TRITON_CACHE_DIR": str(triton)}, for_ranks)
    return question.answer()


def is_safe_to_fork(devices: tuple[str, ...] = ()) -> bool:
    """Given devices, try them in a fork. Without, this process is a fork, and must have started no thread."""
    import torch

    def use_torch() -> None:
        for device in devices:
            torch.ones(1, device=device).cpu()
        torch.ones(1 << 16, device="cpu", requires_grad=True).sum().backward()  # large enough for OpenMP

    if sys.platform != "linux" or os.environ.get("COMPILE_SUITE_NO_FORK", "0") not in ("", "0"):
        return False
    if torch.cuda.is_initialized() or torch.xpu.is_initialized() or threading.active_count() > 1:
        return False
    gc.freeze()
    if devices:  # importing torch may start threads, such as NVML's, that no fork misses
        return _in_fork(use_torch)
    _in_fork(lambda: None)  # OpenBLAS stops its threads at a fork; any that remain would be lost in the child
    return psutil.Process().num_threads() == 1 and _in_fork(use_torch)


def _in_fork(action: Callable[[], object]) -> bool:
    if not (pid := os.fork()):
        status = 1
        signal.alarm(60)
        with contextlib.suppress(Exception):
            action()
            status = 0
        os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


def check_devices(needs: Needs) -> str:
    import torch

    from compile_suite.devices.availability import device_problem

    for name in sorted({device for device, _ in needs}):
        if problem := device_problem(name):
            raise Refusal(f"device {name} is not available: {problem}")
    return str(torch.__version__)


def cuda_is_a_mirage() -> bool:
    """NVML shows a GPU even where the driver is too old for this torch. Dynamo would then fail to start it."""
    import torch

    from compile_suite.devices.availability import device_problem

    return torch.cuda.is_available() and bool(device_problem("cuda"))


def free_on_each(name: str) -> list[float]:
    """In GiB: on the device of this name, or on each of its kind if the name has no number."""
    import torch

    device = torch.device(name)
    module = torch.get_device_module(device)
    indexes = range(module.device_count()) if device.index is None else [device.index]
    return [module.mem_get_info(index)[0] / 2**30 for index in indexes] if hasattr(module, "mem_get_info") else []


def can_warm_up() -> bool:
    import torch

    return not (torch.cuda.is_available() or torch.xpu.is_available())  # Dynamo would start them


def warm_up(needs: Needs, cache: Path, assuming: bool) -> None:
    """Take the compiler through its lazy start-up once, so that no cell has to. A process that fails is dropped."""
    import torch

    from compile_suite.inductor.binaries import assuming_vector_headers_build

    wanted = {
        layer for _, mode in needs for layer in (mode.layers if mode.built_in else AOT.layers)
    }  # most backends use AOT
    # Tracing a backward starts autograd's engine, after which a build for an accelerator cannot fork.
    training = not torch.accelerator.current_accelerator()
    wanted = {mode.toolchain or mode for mode in wanted}
    for mode in MODES.values():
        if mode.compiles and mode in wanted:
            with assuming_vector_headers_build() if assuming else contextlib.nullcontext(), _without_progress_bars():
                if problem := mode_problem("cpu", mode, cache, training):
                    raise Refusal(problem)
            _warmed.add(("cpu", mode))


@contextlib.contextmanager
def _without_progress_bars() -> Iterator[None]:
    """Where tqdm is installed, even torch's hidden bars start a thread and make a lock that all forks would share."""
    from unittest import mock

    bars = getattr(sys.modules.get("tqdm"), "tqdm", None)
    alone: dict[str, Any] = {"monitor_interval": 0, "_lock": threading.RLock()}
    with mock.patch.multiple(bars, create=True, **alone) if bars else contextlib.nullcontext():
        yield


@_uncollected()
def import_ahead(needs: Needs) -> None:
    """What a first run would import or read, which is safe even where warming up is not."""
    import torch

    from compile_suite.standalone.run import seed_everything

    seed_everything()
    torch.overrides.get_overridable_functions()
    for module in ("eager.adapter", "comparison.poison", "comparison.shadows"):
        importlib.import_module(f"compile_suite.{module}")
    for module in dict.fromkeys(name for _, mode in needs for layer in mode.layers for name in layer.lazy_imports):
        with contextlib.suppress(Exception):  # each release has its own set
            importlib.import_module(module)
    if any(mode.builds_kernels for _, mode in needs):
        from torch._inductor.codecache import torch_key

        torch_key()  # the graph caches' hash of all of torch's source


def check_modes(needs: Needs, cache: Path) -> None:
    from compile_suite.dynamo.switches import active_switch

    for device, mode in needs:
        mode.start(cache)  # a backend that cannot be loaded is refused here
        probe = mode.toolchain or mode
        if mode.builds_kernels and (device, probe) not in _warmed and (problem := mode_problem(device, probe, cache)):
            raise Refusal(f"{mode.name} cannot run on {device}: {problem}")
    if any(mode.compiles for _, mode in needs) and (switch := active_switch()):
        raise Refusal(switch)


def mode_problem(device: str, mode: Mode, cache: Path, training: bool = False) -> str:
    import torch

    from compile_suite.standalone.accelerators import as_current
    from compile_suite.standalone.run import Call

    def pointwise(values: torch.Tensor) -> torch.Tensor:  # a matmul alone would need no C++ compiler or Triton
        return (values * 2).exp()

    adapter = mode.start(cache)
    try:
        with as_current(torch.device(device)), adapter.watching():
            values = torch.ones(32, device=device, requires_grad=training and mode.compiler.owed.gradients)
            adapter.call(Call(pointwise, adapter.compile(pointwise, {}), (values,), {}, {}))
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and "TORCHDYNAMO_VERBOSE" not in line]
        return f"a pointwise operator does not compile ({' '.join(lines[:3])[:400] or type(error).__name__})"
    finally:
        torch.compiler.reset()
    return ""


def describe_device(name: str, cache: Path) -> DeviceReport:
    import torch

    from compile_suite.devices.availability import device_problem
    from compile_suite.devices.capabilities import CAPABILITIES, free_gib

    if problem := device_problem(name):
        return DeviceReport(problem)
    device = torch.device(name)
    model = getattr(torch.get_device_module(device), "get_device_name", lambda: "")()
    return DeviceReport(
        summary=", ".join(filter(None, [model, f"{free_gib(device):.0f} GiB free"])),
        toolchains={
            mode.name: mode_problem(name, mode, cache)
            for mode in MODES.values()
            if mode.builds_kernels and not mode.toolchain
        },
        capabilities=[capability for capability, probe in CAPABILITIES.items() if probe(device)],
    )
