"""What a child process does before any cell: import, warm up, and check that devices and modes work."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import psutil

from compile_suite.model import Refusal
from compile_suite.model.modes import is_backend, is_compiled

Needs = list[tuple[str, str]]

_LAZY_IN_DYNAMO = ("torch.distributed.tensor.experimental", "torch.distributed.fsdp")
_LAZY_IN_INDUCTOR = ("sympy.physics.units", "torch._inductor.compile_fx", "torch._inductor.choices")

_warmed: set[tuple[str, str]] = set()


def import_modules(modules: tuple[str, ...], path: list[str]) -> None:
    sys.path[:] = path
    gc.disable()  # imports make no garbage, and collecting is a fifth of their time
    for module in modules:
        try:
            importlib.import_module(module)
        except Exception as error:
            raise Refusal(f"{sys.executable} cannot import {module}: {type(error).__name__}: {error}") from None
    gc.freeze()
    gc.enable()


def is_safe_to_fork(devices: tuple[str, ...]) -> bool:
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

    for name in sorted({device for device, _ in needs}):
        if problem := device_problem(name):
            raise Refusal(f"device {name} is not available: {problem}")
    return str(torch.__version__)


def device_problem(name: str) -> str:
    import torch

    try:
        device = torch.device(name)
        module = torch.get_device_module(device)
    except RuntimeError:
        return "torch does not know it; if a package provides it, name that package with --import (--compile-import)"
    if not module.is_available():
        built = getattr(torch.backends, device.type, None)
        if hasattr(built, "is_built") and not built.is_built():  # type: ignore[union-attr]
            return f"torch {torch.__version__} was built without it"
        return f"torch {torch.__version__} finds no such hardware or driver"
    try:
        torch.ones(1, device=device).cpu()
    except Exception as error:
        return str(error).partition("\n")[0]
    return ""


def can_warm_up() -> bool:
    import torch

    return not (torch.cuda.is_available() or torch.xpu.is_available())  # Dynamo would start them


def warm_up(needs: Needs, cache: Path, assuming: bool) -> None:
    """Take the compiler through its lazy start-up once, so that no cell has to. A process that fails is dropped."""
    import torch

    from compile_suite.inductor.binaries import assuming_vector_headers_build

    modes = {mode for _, mode in needs}
    # Tracing a backward starts autograd's engine, after which a build for an accelerator cannot fork.
    training = not torch.accelerator.current_accelerator()
    for mode in ("dynamo", "aot", "inductor"):
        if mode in modes or (mode != "inductor" and any(map(is_backend, modes))):
            with assuming_vector_headers_build() if assuming else contextlib.nullcontext():
                if problem := mode_problem("cpu", mode, cache, training):
                    raise Refusal(problem)
            _warmed.add(("cpu", mode))


def import_ahead(needs: Needs) -> None:
    """What a first run would import or read, which is safe even where warming up is not."""
    import torch

    from compile_suite.standalone.shared import seed_everything

    seed_everything()
    torch.overrides.get_overridable_functions()
    modes = {mode for _, mode in needs}
    modules = _LAZY_IN_DYNAMO * any(map(is_compiled, modes)) + _LAZY_IN_INDUCTOR * ("inductor" in modes)
    for module in modules:
        with contextlib.suppress(Exception):  # each release has its own set
            importlib.import_module(module)


def check_modes(needs: Needs, cache: Path) -> None:
    from compile_suite.execution.adapters import load_backend

    for device, mode in needs:
        if is_backend(mode):
            load_backend(mode)
        elif mode == "inductor" and (device, mode) not in _warmed and (problem := mode_problem(device, mode, cache)):
            raise Refusal(f"{mode} cannot run on {device}: {problem}")
    if any(is_compiled(mode) for _, mode in needs):
        from compile_suite.dynamo.failures import active_switch

        if switch := active_switch():
            raise Refusal(switch)


def mode_problem(device: str, mode: str, cache: Path, training: bool = False) -> str:
    import torch

    from compile_suite.execution.adapters import adapter_for

    def pointwise(values: torch.Tensor) -> torch.Tensor:  # a matmul alone would need no C++ compiler or Triton
        return (values * 2).exp()

    adapter = adapter_for(mode, cache)
    try:
        with adapter.watching(), adapter.calling():
            adapter.compile(pointwise)(torch.ones(32, device=device, requires_grad=training))
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip() and "TORCHDYNAMO_VERBOSE" not in line]
        return f"a pointwise operator does not compile ({' '.join(lines[:3])[:400] or type(error).__name__})"
    finally:
        torch.compiler.reset()
    return ""


def describe_device(name: str, cache: Path) -> dict[str, str]:
    import torch

    from compile_suite.eager.capabilities import CAPABILITIES, free_gib

    if problem := device_problem(name):
        return {"problem": problem}
    device = torch.device(name)
    model = getattr(torch.get_device_module(device), "get_device_name", lambda: "")()
    return {
        "summary": ", ".join(filter(None, [model, f"{free_gib(device):.0f} GiB free"])),
        "inductor": mode_problem(name, "inductor", cache) or "works",
        "capabilities": ", ".join(capability for capability, probe in CAPABILITIES.items() if probe(device)),
    }
