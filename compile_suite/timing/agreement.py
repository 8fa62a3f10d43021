"""A coarse test that the timed program is still the one that was checked, after many calls and from a warm cache."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

_LEAST, _TIMES = 0.01, 10

Results = Sequence[Sequence[torch.Tensor]]  # groups of tensors, such as the outputs of a call, or its gradients


def gap_between(expected: Results, actual: Results) -> float:
    """The largest relative error of a group. It is infinite for another shape, or a NaN that eager does not have."""
    worst = 0.0
    for ours, theirs in zip(expected, actual, strict=True):
        if [it.shape for it in ours] != [it.shape for it in theirs]:
            return math.inf
        error = size = 0.0
        for first, second in zip(ours, theirs, strict=True):
            finite = first.isfinite()
            error = math.hypot(error, float((first - second)[finite].norm(dtype=_wide(first))))
            size = math.hypot(size, float(first[finite].norm(dtype=_wide(first))))
        worst = max(worst, (error / size if size and math.isfinite(error) else math.inf) if error else 0)
    return worst


def most_allowed(*sound: float) -> float:
    """Given the gaps that are known to be no fault: between two eager rounds, and of the calls that were checked."""
    return max(_LEAST, _TIMES * max(sound))


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    values = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach()
    return values.cpu().to(torch.complex64 if values.is_complex() else torch.float32, copy=True)


def _wide(tensor: torch.Tensor) -> torch.dtype:
    return torch.complex128 if tensor.is_complex() else torch.float64
