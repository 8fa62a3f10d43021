"""How much an operator rounds."""

from __future__ import annotations

import math
from typing import Any

import torch

from compile_suite.comparison.widening import home
from compile_suite.eager.passive import in_backward

# These move, select or truncate values, and add no rounding error of their own.
_EXACT = set(
    "abs amax amin cat ceil clamp clamp_max clamp_min clone constant_pad_nd embedding fill flip floor floor_divide "  # noqa: SIM905
    "fmod frac full full_like gather hardtanh index index_select masked_fill max max_pool2d_with_indices maximum min "
    "minimum neg new_full relu remainder repeat roll round scalar_tensor select_backward sign slice_backward sort "
    "stack threshold_backward topk tril triu trunc where _unsafe_view".split()
)
_CASTS = ("_to_copy", "copy")
# Inductor computes these as a difference from 1, such as exp(x) - 1, which leaves few digits in a small result.
_APPROXIMATED = ("atanh", "celu", "elu", "erf", "expm1", "_foreach_erf", "_foreach_expm1")


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _eps(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def name_of(func: Any) -> str:
    return func.__name__.partition(".")[0].rstrip("_")


def rounding_dtype(
    func: Any, kwargs: Any, inputs: list[torch.Tensor], results: list[torch.Tensor]
) -> torch.dtype | None:
    """The dtype that an operator rounds to, if it does. Float8 is too coarse to be noise, and counts as a step."""
    dtype = max((tensor.dtype.to_real() for tensor in results if tensor.itemsize > 1), key=_eps, default=None)
    if dtype is None or name_of(func) in _EXACT or kwargs.get("rounding_mode"):
        return None
    return None if name_of(func) in _CASTS and _eps(dtype) <= _eps(inputs[-1].dtype) else dtype


def is_written_cast(func: Any, result: torch.Tensor) -> bool:
    """Of an operator that rounds: whether it is a cast, and neither autocast's nor the backward of another."""
    if name_of(func) not in _CASTS or in_backward():
        return False
    torch.autocast_increment_nesting()  # a dispatch mode sees autocast as off, and this count has no getter
    is_in_autocast = torch.autocast_decrement_nesting() and torch.amp.is_autocast_available(result.device.type)
    return not (is_in_autocast and result.dtype == torch.get_autocast_dtype(result.device.type))


def is_approximated(func: Any, results: list[torch.Tensor]) -> bool:
    return name_of(func) in _APPROXIMATED and any(it.layout == torch.strided and _rms(it) < 0.2 for it in results)


def checks_finiteness(func: Any, args: Any) -> bool:
    """``isfinite`` comes as ``x == x`` and ``abs(x) != inf``."""
    if (name := name_of(func)) in ("eq", "ne"):
        return args[0] is args[1] or (isinstance(args[1], float) and math.isinf(args[1]))
    return name in ("isinf", "isnan", "isneginf", "isposinf")


def cancelled_size(func: Any, inputs: list[torch.Tensor], shadow: torch.Tensor, terms: float) -> float:
    """A sum that cancels keeps the error of its terms. This is the size of those, as far as it can be told."""
    name = name_of(func)
    if name in ("sum", "mean", "nansum") and inputs[0].layout == torch.strided:
        size = _rms(inputs[0]) * math.sqrt(terms)
        return size / terms if name == "mean" else size
    tags = getattr(func, "tags", ())  # a higher-order operator has none
    pointwise = torch.Tag.pointwise in tags or name in _CASTS or name.startswith(("_foreach", "_fused"))
    return 0.0 if pointwise or "softmax" in name or not shadow.min() < 0 < shadow.max() else _rms(shadow)


def _rms(values: torch.Tensor) -> float:
    sizes = values.to(home(values.device)).abs().double().nan_to_num(0, 0, 0)
    return float(sizes.square().mean().sqrt()) if values.numel() else 0.0
