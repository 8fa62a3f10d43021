"""How much of the machine this process may use. No torch."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

import psutil

from compile_suite.model.options import parse_gib

CGROUP = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")
HOST_GIB = 1.5  # for a worker and its cell, or for a rank
_CELLS_SHARE = 0.8  # of the memory


def _numbers(folder: Path, *names: str) -> list[float]:
    """Those in the files of a container's limit. There are none if it has no such limit."""
    with contextlib.suppress(OSError, ValueError):  # "max" is no limit, and so is -1
        found = [float(word) for name in names for word in (folder / name).read_text().split()]
        return found if min(found) > 0 else []
    return []


def _groups(cgroup: Path, membership: Path, controller: str) -> list[Path]:
    """This process's control group and all above it, in both versions. Slurm and systemd limit one below the root."""
    found = [cgroup, cgroup / controller]
    with contextlib.suppress(OSError, ValueError):
        for _, controllers, path in (line.split(":", 2) for line in membership.read_text().splitlines()):
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                found += [cgroup / (controllers and controller) / part for part in (own, *own.parents)]
    return found


def usable_cores(cgroup: Path = CGROUP, membership: Path = MEMBERSHIP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    groups = _groups(cgroup, membership, "cpu")
    quotas = (_numbers(it, "cpu.max") or _numbers(it, "cpu.cfs_quota_us", "cpu.cfs_period_us") for it in groups)
    return min([cores, *(math.ceil(quota[0] / quota[1]) for quota in quotas if quota)])


def free_memory_gib(cgroup: Path = CGROUP, membership: Path = MEMBERSHIP) -> float:
    """A container sees the host's memory, and not its own limit nor what it has used of that."""
    rooms = [limit - _held(group) for group, limit in _memory_limits(cgroup, membership).items()]
    return max(0, min([psutil.virtual_memory().available, *rooms])) / 2**30


def memory_limit_gib(cgroup: Path = CGROUP, membership: Path = MEMBERSHIP) -> float:
    """For one run of a cell. It does not hang on what is free just now, so that no verdict does."""
    chosen = parse_gib(os.environ.get("COMPILE_SUITE_MEMORY_GIB"), "COMPILE_SUITE_MEMORY_GIB")
    total = min([psutil.virtual_memory().total, *_memory_limits(cgroup, membership).values()])
    return chosen or _CELLS_SHARE * total / 2**30


def _memory_limits(cgroup: Path, membership: Path) -> dict[Path, float]:
    groups = _groups(cgroup, membership, "memory")
    limits = {it: _numbers(it, "memory.max") or _numbers(it, "memory.limit_in_bytes") for it in groups}
    return {group: limit[0] for group, limit in limits.items() if limit}


def _held(group: Path) -> float:
    """Without the cache of files, which the kernel gives up."""
    with contextlib.suppress(OSError, ValueError):
        sizes = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        names = ("anon", "shmem") if "anon" in sizes else ("total_rss", "total_shmem")
        return sum(float(sizes.get(name, 0)) for name in names)
    return 0
