"""How much of the machine this process may use. No torch."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

import psutil

from compile_suite.model.options import parse_gib

CGROUP = Path("/sys/fs/cgroup")
_CELLS_SHARE = 0.8  # of the memory


def _numbers(folder: Path, *names: str) -> list[float]:
    """Those in the files of a container's limit. There are none if it has no such limit."""
    with contextlib.suppress(OSError, ValueError):  # "max" is no limit, and so is -1
        found = [float(word) for name in names for word in (folder / name).read_text().split()]
        return found if min(found) > 0 else []
    return []


def usable_cores(cgroup: Path = CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    quota = _numbers(cgroup, "cpu.max") or _numbers(cgroup, "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    return min(cores, math.ceil(quota[0] / quota[1])) if quota else cores


def free_memory_gib(cgroup: Path = CGROUP) -> float:
    return _within_container(psutil.virtual_memory().available, cgroup)


def memory_limit_gib(cgroup: Path = CGROUP) -> float:
    """For one run of a cell. It does not hang on what is free just now, so that no verdict does."""
    chosen = parse_gib(os.environ.get("COMPILE_SUITE_MEMORY_GIB"), "COMPILE_SUITE_MEMORY_GIB")
    return chosen or _CELLS_SHARE * _within_container(psutil.virtual_memory().total, cgroup)


def _within_container(size: float, cgroup: Path) -> float:
    """In GiB. A container sees the host's memory."""
    limit = _numbers(cgroup, "memory.max") or _numbers(cgroup, "memory/memory.limit_in_bytes")
    return min([size, *limit]) / 2**30
