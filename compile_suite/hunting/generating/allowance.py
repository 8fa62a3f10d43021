"""Bounds what eager may take while a program is built, since a step's size is known only once it has run."""

from __future__ import annotations

import contextlib
import resource
import sys
from collections.abc import Iterator

import psutil
import torch

_BYTES = 2**30  # far above what any step that is kept needs, so the programs do not depend on it


@contextlib.contextmanager
def small_allowance() -> Iterator[None]:
    """A larger allocation raises, and so its step is refused. Only Linux holds mapped memory to this limit."""
    before, threads = resource.getrlimit(resource.RLIMIT_DATA), torch.get_num_threads()
    torch.set_num_threads(1)  # the stacks of a large machine's threads would use it up
    if sys.platform == "linux":
        limits = [psutil.Process().memory_info().data + _BYTES, *(it for it in before if it != resource.RLIM_INFINITY)]
        resource.setrlimit(resource.RLIMIT_DATA, (min(limits), before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
        torch.set_num_threads(threads)
