"""Simulated rounding errors, which show how far rounding alone can move each element of a result."""

from __future__ import annotations

import math

import torch

_CHUNK = 1 << 20
_FLOAT32_EPS = torch.finfo(torch.float32).eps
_MIXERS = (0x5851F42D4C957F2D, 0x2545F4914F6CDD1D)


def amplitude(dtype: torch.dtype, terms: float) -> float:
    """The relative error to expect in the inputs of an operator that adds up ``terms`` of them in ``dtype``."""
    eps = torch.finfo(dtype).eps
    # Vectorised float32 functions are a few ulps off. Narrow types are computed in float32 and rounded once.
    rounding = eps / 2 if eps > _FLOAT32_EPS else 4 * eps
    return rounding + min(eps, _FLOAT32_EPS) * math.sqrt(terms) / 2


def jitter_(values: torch.Tensor, dtype: torch.dtype, size: float, seed: int) -> None:
    """Move each element of a contiguous float64 tensor by up to ``size``, relatively.

    The move is a function of the value, so ties stay ties. Integers and values with few significant bits stay
    as they are: arithmetic on them is exact, and a compiler gets no leeway there.
    """
    low_bits = (1 << (52 - round(-math.log2(torch.finfo(dtype).eps)) // 2)) - 1
    for chunk in values.view(-1).split(_CHUNK):
        bits = chunk.view(torch.int64)
        mixed = (bits >> 20) * _MIXERS[0] + seed
        for mixer in _MIXERS:
            mixed = (mixed ^ (mixed >> 29)) * mixer
        inexact = ((bits & low_bits) != 0) & (chunk != chunk.trunc())
        chunk.mul_(mixed.double().mul_(inexact).mul_(size / 2.0**63).add_(1))
