"""The tensors that a generated program is called with."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence

import torch

Shape = tuple[int, ...]
Layout = Callable[[torch.Tensor], torch.Tensor]

# A vector holds 8 or 16 floats, and 32 or 64 bytes. A loop over more has a tail.
_LONG = (7, 8, 9, 15, 16, 17, 18, 31, 32, 33, 35, 65)
_SHORT = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 8)
_SPECIAL = (math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0, 0.5, 100.0, -100.0)
_WEIGHTS = {torch.float32: 12, torch.int64: 3, torch.complex64: 0.5, torch.int16: 0.5}


def some_dtype(rng: random.Random, dtypes: Sequence[torch.dtype], evenly: bool = False) -> torch.dtype:
    weights = [_WEIGHTS.get(dtype, 1.3) for dtype in dtypes]
    return rng.choices(dtypes, [min(weight, 2) for weight in weights] if evenly else weights)[0]


def some_shape(rng: random.Random, rank: int | None = None) -> Shape:
    rank = rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 4]) if rank is None else rank
    shape = [rng.choice(_SHORT[: None if rank < 4 else 6]) for _ in range(rank)]
    if rank and rng.random() < 0.55:
        shape[rng.choice([-1, rng.randrange(rank)])] = rng.choice(_LONG[: None if rank < 3 else 7])
    if rank and rng.random() < 0.04:
        shape[rng.randrange(rank)] = 0
    return (*shape,)


def numbers(rng: random.Random, shape: Shape, dtype: torch.dtype, flavour: str) -> torch.Tensor:
    """They have few digits, so that a script can show them."""

    def real() -> float:
        if flavour == "special" and rng.random() < 0.3:
            return rng.choice(_SPECIAL)
        if flavour == "halves":
            return rng.randint(-8, 8) / 2
        return round(rng.uniform(0.05, 0.95) if flavour == "unit" else rng.gauss(0, 1.5), 2)

    def whole() -> int:
        most = 127 if flavour == "special" else 9
        return rng.randint(1 if flavour == "unit" else -most * dtype.is_signed, most)

    def one() -> complex:
        if dtype == torch.bool:
            return rng.random() < 0.5
        return complex(real(), real()) if dtype.is_complex else real() if dtype.is_floating_point else whole()

    return torch.tensor([one() for _ in range(math.prod(shape))], dtype=dtype).reshape(shape)


def some_layout(rng: random.Random) -> Layout:
    layouts: list[Layout] = [torch.clone, _reversed, _channels_last, _gapped, _offset, _expanded]
    return rng.choices(layouts, [22, 6, 2, 3, 3, 1])[0]


def _reversed(tensor: torch.Tensor) -> torch.Tensor:
    order = [*range(tensor.ndim)][::-1]
    return tensor.permute(order).contiguous().permute(order)


def _channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if tensor.ndim > 1 else tensor


def _gapped(tensor: torch.Tensor) -> torch.Tensor:
    return torch.stack([tensor, torch.ones_like(tensor)], -1)[..., 0]


def _offset(tensor: torch.Tensor) -> torch.Tensor:
    return torch.cat([tensor.new_ones(3), tensor.flatten()])[3:].view(tensor.shape)


def _expanded(tensor: torch.Tensor) -> torch.Tensor:
    return tensor[:1].clone().expand(tensor.shape) if tensor.ndim else tensor
