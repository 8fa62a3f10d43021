"""What a device needs around a program and its calls."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch


def is_capturing() -> bool:
    """While a CUDA graph is being captured no kernel runs, and reading a value would end the capture."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def wait_for(device: torch.device) -> None:
    """A kernel's error shows only when the host next waits, and must not be blamed on what comes later."""
    if not is_capturing():
        # In a cell on the CPU, a replayed call may still have its tensors on a GPU.
        kind = "cuda" if device.type == "cpu" and torch.cuda.is_initialized() else device.type
        getattr(torch.get_device_module(kind), "synchronize", lambda: None)()


@contextlib.contextmanager
def as_current(device: torch.device) -> Iterator[None]:
    """CUDA graphs capture on the current device, and a bare "cuda" means it, whichever device the tensors are on."""
    module = torch.get_device_module(device)
    if device.index is None or not (hasattr(module, "set_device") and hasattr(module, "current_device")):
        yield
        return
    before = module.current_device()
    module.set_device(device.index)
    try:
        yield
    finally:
        module.set_device(before)
