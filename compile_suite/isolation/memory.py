"""Whether a process, with all that it has started, holds more memory than it may."""

from __future__ import annotations

import contextlib

import psutil


def holds_more_than(pid: int, most_bytes: float) -> bool:
    """It counts memory in use. A limit on addresses would break CUDA, and refuse tensors that stay untouched."""
    machine = psutil.virtual_memory()
    if machine.total - machine.available <= most_bytes:  # the usual case, and the quick one
        return False
    held = 0
    with contextlib.suppress(psutil.Error):
        own = (process := psutil.Process(pid)).memory_info()
        held = own.rss - getattr(own, "shared", 0)  # a file that is mapped can be read again
        for child in process.children(recursive=True):
            with contextlib.suppress(psutil.Error):
                held += child.memory_full_info().uss  # a fork shares most of its pages
    return held > most_bytes
