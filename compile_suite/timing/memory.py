"""How much memory a program holds between its calls, and how much more during one."""

from __future__ import annotations

import contextlib
import gc
import itertools
import re
from collections.abc import Callable
from pathlib import Path

import torch

_SLACK = 16 * 2**20


def held_bytes(device: torch.device) -> int:
    """In tensors. The process as a whole would not do, since it also holds the compiler."""
    gc.collect()
    if hasattr(module := torch.get_device_module(device), "max_memory_allocated"):
        return module.memory_allocated(device)
    sizes = {}
    for found in gc.get_objects():
        if type(found) in (torch.Tensor, torch.nn.Parameter) and found.device.type == device.type:
            with contextlib.suppress(RuntimeError):  # a sparse tensor has no storage
                sizes[found.untyped_storage().data_ptr()] = found.untyped_storage().nbytes()
    return sum(size for address, size in sizes.items() if address)


def growth_bytes(run: Callable[[], object], device: torch.device) -> int:
    gc.collect()
    if hasattr(module := torch.get_device_module(device), "max_memory_allocated"):
        module.reset_peak_memory_stats(device)
        before = module.memory_allocated(device)
        run()
        return module.max_memory_allocated(device) - before
    in_tensors, resident = _growth_of_tensors(run), _growth_of_process(run)
    # A fragmented heap explains a part. Beyond that, something allocates past torch.
    return resident if resident > 2 * in_tensors + _SLACK else in_tensors


def _growth_of_tensors(run: Callable[[], object]) -> int:
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        run()
    assert profile.kineto_results
    changes = [(it.start_ns(), it.nbytes()) for it in profile.kineto_results.events() if it.name() == "[memory]"]
    return max(itertools.accumulate((size for _, size in sorted(changes)), initial=0))


def _growth_of_process(run: Callable[[], object]) -> int:
    def peak() -> int:
        return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024

    try:
        Path("/proc/self/clear_refs").write_text("5")  # it resets the peak
    except OSError:
        return 0
    before = peak()
    run()
    return peak() - before
