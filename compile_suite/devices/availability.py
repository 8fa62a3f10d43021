"""Whether torch can use a device at all."""

from __future__ import annotations

import torch


def device_problem(name: str) -> str:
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
