"""How many workers a machine has room for, and which GPU each gets. No torch."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterable, Sequence

from compile_suite.devices.machine import HOST_GIB, free_memory_gib, usable_cores
from compile_suite.execution import startup
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import Answer, Task, as_they_come
from compile_suite.execution.runner import ForkingRunner
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Lost
from compile_suite.model import Refusal

_CONTEXT_HOST_GIB = 1.5  # more, for each process that starts an accelerator and so loads its libraries
_CONTEXT_GIB = 2.0  # on the device, for that process's context and the kernels that it loads


def fitting_workers(devices: Sequence[str], imports: tuple[str, ...], in_pytest: bool = False) -> int:
    """Pytest's workers share out all the GPUs. Others are all on the device as it was named.

    A worker makes one run at a time. One of pytest's holds a context of its own too, once a test, a fixture or the
    import of a file has touched the device.
    """
    accelerators, contexts = {*devices} - {"cpu"}, 1 + in_pytest
    host = HOST_GIB + _CONTEXT_HOST_GIB * contexts * bool(accelerators)
    limits = [usable_cores(), int(free_memory_gib() // host)]
    for device in accelerators:
        if free := _free_gib(device, imports):
            used = free if in_pytest and can_spread(devices) and device == "cuda" else free[:1]
            limits.append(len(used) * int(min(used) // (_CONTEXT_GIB * contexts)))
    return max(1, min(limits))


def from_engines(
    launcher: Launcher,
    timeout: float,
    workers: int,
    tasks: Sequence[Task],
    work: Callable[[Engine, Task], Iterable[Answer]],
) -> Generator[Answer, None, None]:
    return as_they_come(tasks, lambda: Engine(ForkingRunner(launcher), timeout), work, min(workers, len(tasks)))


def can_spread(devices: Sequence[str]) -> bool:
    """A GPU that is named by its number must keep it."""
    return [device for device in devices if device.partition(":")[0] == "cuda"] == ["cuda"]


def gpu_variables(worker: int, imports: tuple[str, ...]) -> dict[str, str]:
    """Every worker still sees every GPU, but another one first, so that for each "cuda" is "cuda:0"."""
    name = "HIP_VISIBLE_DEVICES" if "HIP_VISIBLE_DEVICES" in os.environ else "CUDA_VISIBLE_DEVICES"
    count = len(_free_gib("cuda", imports))
    gpus = os.environ[name].split(",")[:count] if name in os.environ else [*map(str, range(count))]
    return {name: ",".join(gpus[worker % count :] + gpus[: worker % count])} if count > 1 else {}


@functools.cache
def _free_gib(device: str, imports: tuple[str, ...]) -> list[float]:
    """Empty if the device does not say. One that does not work is refused when its first cell runs."""
    with contextlib.suppress(Lost, Refusal), contextlib.closing(Launcher(imports)) as launcher:
        launcher.prepare([])
        return launcher.ask(request(startup.free_on_each, device))
    return []
