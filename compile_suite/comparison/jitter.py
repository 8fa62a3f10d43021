"""Simulated rounding errors, which show how far rounding alone can move each element of a result."""

from __future__ import annotations

import math

import torch

_CHUNKS = {"cpu": 1 << 15, "cuda": 1 << 22}  # elements; on a CPU the temporaries then stay in its cache
_FLOAT32_EPS = torch.finfo(torch.float32).eps
MANY_TERMS = 64
_MOST_DRIFT = 256  # rounding errors; a kernel adds a long sum in blocks
_MIXERS = (0x5851F42D4C957F2D, 0x2545F4914F6CDD1D)


def amplitude(dtype: torch.dtype, terms: float, generous: bool = False) -> float:
    """The relative error to expect around an operator that adds up ``terms`` numbers in ``dtype``."""
    eps = torch.finfo(dtype).eps
    # Vectorised float32 functions are a few ulps off. Narrow types are computed in float32 and rounded once.
    rounding = eps / 2 if eps > _FLOAT32_EPS and not generous else 4 * eps
    return rounding + min(eps, _FLOAT32_EPS) * math.sqrt(terms) / 2


def drift(dtype: torch.dtype, terms: float, summed: torch.Tensor) -> float:
    """The relative error of a running sum whose terms repeat, as in the backward of a mean; otherwise 0.

    Adding the same number again and again rounds the same way each time, so the errors add up and do not average out.
    """
    if terms < MANY_TERMS or summed.layout != torch.strided or not summed.is_floating_point():
        return 0.0
    for dim in range(summed.dim()):
        row = summed.movedim(dim, -1)[(0,) * (summed.dim() - 1)][:256].cpu().double()
        rounded = row[_is_inexact(row, dtype)].view(torch.int64) >> 40  # a sum has no room for the other bits
        if len(rounded) >= max(16, len(row) / 4) and len(rounded.unique()) <= len(rounded) * 3 / 4:
            return min(torch.finfo(dtype).eps, _FLOAT32_EPS) * min(terms / 8, _MOST_DRIFT)
    return 0.0


def accumulate_(sums: torch.Tensor, dtype: torch.dtype, terms: float, drifts: float, seed: int) -> None:
    """Give contiguous float64 results the error of their accumulator, which no error in the terms imitates."""
    jitter_(sums, dtype, min(torch.finfo(dtype).eps, _FLOAT32_EPS) * math.sqrt(terms) / 5, seed)
    sums.mul_(1 + drifts * (-1) ** seed)


def jitter_(values: torch.Tensor, dtype: torch.dtype, size: float, seed: int) -> None:
    """Move each element of a contiguous float64 tensor by up to ``size``, relatively.

    The move is a function of the value, so ties stay ties.
    """
    for chunk in values.view(-1).split(_CHUNKS[values.device.type]):
        chunk.mul_(_uniform(chunk, seed).mul_(_is_inexact(chunk, dtype)).mul_(size).add_(1))


def push_(values: torch.Tensor, real: torch.Tensor, size: float, floor: float, seed: int) -> None:
    """Move each element of a contiguous float64 tensor by a half to all of ``size * (|value| + floor)``.

    Which way and how far is a function of the real run's value, which is the same in every run. So a run with
    ``-size`` makes the opposite move in every element of every operator.
    """
    most = _CHUNKS[values.device.type]
    for chunk, key in zip(values.view(-1).split(most), real.reshape(-1).split(most), strict=True):
        uniform = _uniform(key.to(chunk.device).double(), seed)
        move = (uniform + uniform.sign()) * (size / 2) * (chunk.abs() + floor)
        chunk.add_(move.where(_is_inexact(chunk, real.dtype) & chunk.isfinite(), -0.0))  # adding 0 loses a sign


def _uniform(values: torch.Tensor, seed: int) -> torch.Tensor:
    """A hash of each value, between -1 and 1."""
    mixed = (values.view(torch.int64) >> 20) * _MIXERS[0] + seed
    for mixer in _MIXERS:
        mixed = (mixed ^ (mixed >> 29)) * mixer
    return mixed.double().div_(2.0**63)


def _is_inexact(values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Arithmetic on small integers and on values with few significant bits is exact, and earns a compiler no leeway."""
    eps = torch.finfo(dtype).eps
    low_bits = (1 << (52 - round(-math.log2(eps)) // 2)) - 1
    return ((values.view(torch.int64) & low_bits) != 0) & ((values != values.trunc()) | (values.abs() > 2 / eps))
