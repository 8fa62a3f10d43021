from __future__ import annotations

import torch

# Exact in float32, and 1 in float16 and bfloat16.
FINE = 1 + 2**-12


def probe(device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Two float32 matrices whose product is FINE in float32, and 1 in any lower precision."""
    return torch.full((2, 2), FINE, device=device), torch.eye(2, device=device)
