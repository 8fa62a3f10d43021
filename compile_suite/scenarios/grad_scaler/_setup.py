from __future__ import annotations

from typing import Any

import torch


def ready_scaler(device: torch.device, scale: float = 4.0, **options: Any) -> torch.amp.GradScaler:
    """A scaler that has made its scale tensor, which it does only on the first `scale`."""
    scaler = torch.amp.GradScaler(device.type, init_scale=scale, **options)
    scaler.scale(torch.ones((), device=device))
    return scaler
