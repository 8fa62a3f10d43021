"""The float64 runs.

The program runs unchanged. Beside each tensor that the region touches lives a float64 shadow, and each operator
runs on the shadows too. So random numbers, autocast, explicit casts and closures need no help from the user.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils._pytree import tree_map

from compile_suite.comparison.jitter import amplitude, jitter_, push_
from compile_suite.comparison.widening import Shadows, home, widened
from compile_suite.eager.adapter import Eager
from compile_suite.eager.passive import PassiveMode, random_state, tensors_in, written_by
from compile_suite.eager.tensors import storage_of
from compile_suite.model.traits import Traits

# These move, select or truncate values, and add no rounding error of their own.
_EXACT = set(
    "abs amax amin cat ceil clamp clamp_max clamp_min clone constant_pad_nd embedding fill flip floor floor_divide "  # noqa: SIM905
    "fmod frac full full_like gather hardtanh index index_select masked_fill max max_pool2d_with_indices maximum min "
    "minimum neg new_full relu remainder repeat roll round scalar_tensor select_backward sign slice_backward sort "
    "stack threshold_backward topk tril triu trunc where _unsafe_view".split()
)
_CASTS = ("_to_copy", "copy")


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _eps(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def _name(func: Any) -> str:
    return func.__name__.partition(".")[0].rstrip("_")


def _rounding_dtype(
    func: Any, kwargs: Any, inputs: list[torch.Tensor], results: list[torch.Tensor]
) -> torch.dtype | None:
    """The dtype that an operator rounds to, if it does. Float8 is too coarse to be noise, and counts as a step."""
    dtype = max((tensor.dtype.to_real() for tensor in results if tensor.itemsize > 1), key=_eps, default=None)
    if dtype is None or _name(func) in _EXACT or kwargs.get("rounding_mode"):
        return None
    return None if _name(func) in _CASTS and _eps(dtype) <= _eps(inputs[-1].dtype) else dtype


def _cancelled_size(func: Any, inputs: list[torch.Tensor], shadow: torch.Tensor, terms: float) -> float:
    """A sum that cancels keeps the error of its terms. This is the size of those, as far as it can be told."""
    name = _name(func)
    if name in ("sum", "mean", "nansum") and inputs[0].layout == torch.strided:
        size = _rms(inputs[0]) * math.sqrt(terms)
        return size / terms if name == "mean" else size
    pointwise = torch.Tag.pointwise in func.tags or name in _CASTS or name.startswith(("_foreach", "_fused"))
    return 0.0 if pointwise or "softmax" in name or not shadow.min() < 0 < shadow.max() else _rms(shadow)


def _rms(values: torch.Tensor) -> float:
    sizes = values.to(home(values.device)).abs().double().nan_to_num(0, 0, 0)
    return float(sizes.square().mean().sqrt()) if values.numel() else 0.0


class _ShadowMode(PassiveMode):
    def __init__(self, seed: int, sign: int, traits: Traits) -> None:
        super().__init__()
        self.shadows = Shadows()
        self.in_region = False
        self._seed, self._sign, self._traits = seed, sign, traits

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = tensors_in((args, kwargs))
        if (
            not isinstance(func, torch._ops.OpOverload)
            or func.is_view
            or torch.Tag.inplace_view in func.tags
            or not (self.in_region or any(map(self.shadows.has, inputs)))
        ):
            return func(*args, **kwargs)
        written = written_by(func, args, kwargs)
        if func.namespace == "aten":  # a custom operator may have effects that must not happen twice
            with contextlib.suppress(RuntimeError):
                for tensor in written:
                    self.shadows.of(tensor)  # from the values before the write
        random_before = random_state(func, inputs)
        result = func(*args, **kwargs)
        drew = random_before != random_state(func, inputs)
        try:
            if func is torch.ops.aten.native_dropout.default and drew:
                scale = 1 / (1 - args[1]) if args[1] < 1 else 0
                self.shadows.assign(result[0], self.shadows.of(args[0]) * result[1].to(home(args[0].device)) * scale)
                return result
            if func.namespace == "aten" and not drew and "empty" not in func.__name__:
                return self._repeat_in_float64(func, args, kwargs, written, result)
        except Exception:  # no float64 kernel: the shadows restart from the real values
            pass
        for tensor in written:
            with contextlib.suppress(RuntimeError):
                self.shadows.assign(tensor, tensor.clone())
        return result

    def _repeat_in_float64(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor], result: Any) -> Any:
        inputs, outputs = tensors_in((args, kwargs)), tensors_in(result)
        inexact = list({id(tensor): tensor for tensor in outputs + written if _is_inexact(tensor)}.values())
        if not inexact and not isinstance(result, float) and not written and all(map(self._is_unrounded, inputs)):
            return result  # a comparison or an index of given values has one right answer
        dtype = _rounding_dtype(func, kwargs, inputs, inexact)
        terms = max((tensor.numel() for tensor in inputs), default=1) / max(1, inexact[0].numel()) if dtype else 1
        self._traits.narrow |= dtype is not None and dtype.itemsize == 2

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return widened(value)
            if isinstance(value, torch.device):
                return home(value)
            if not isinstance(value, torch.Tensor):
                return value
            private = self.shadows.borrowed(value)
            shadow = self.shadows.of(value) if private is None else private
            if not (dtype and self._seed and not self._sign and _is_inexact(shadow) and shadow.layout == torch.strided):
                return shadow
            moved = shadow.resolve_conj()
            moved = moved.clone(memory_format=torch.contiguous_format) if private is None else moved
            jitter_(_as_real(moved), dtype, amplitude(dtype, terms), self._seed)
            return shadow.copy_(moved) if any(value is tensor for tensor in written) else moved

        wide = func(*tree_map(widen, args), **tree_map(widen, kwargs))
        if isinstance(result, float):
            return wide
        for tensor, shadow in zip(outputs, tensors_in(wide), strict=True):
            if tensor.layout != torch.strided or not any(storage_of(tensor) is storage_of(given) for given in inputs):
                self.shadows.assign(tensor, shadow)
        for tensor in inexact:
            if tensor.itemsize == 1:
                self.shadows.of(tensor).copy_(self.shadows.of(tensor).to(tensor.dtype))
            elif dtype and self._sign and tensor.layout == torch.strided and tensor.numel():
                self._push(func, inputs, tensor, terms)
        return result

    def _push(self, func: Any, inputs: list[torch.Tensor], real: torch.Tensor, terms: float) -> None:
        shadow = self.shadows.of(real)
        moved = shadow.resolve_conj().contiguous()
        size = self._sign * amplitude(real.dtype.to_real(), terms, generous=True)
        floor = _cancelled_size(func, inputs, _as_real(moved), terms)
        push_(_as_real(moved), _as_real(real.resolve_conj()), size, floor, self._seed)
        shadow.copy_(moved)

    def _is_unrounded(self, tensor: torch.Tensor) -> bool:
        if not self.shadows.differs(tensor) or tensor.layout != torch.strided:
            return True
        shadow = self.shadows.of(tensor)
        return bool(torch.isclose(shadow, tensor.to(shadow), rtol=0, atol=0, equal_nan=True).all())


def _as_real(values: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(values) if values.is_complex() else values


class Float64(Eager):
    """Seed 0 gives the float64 reference.

    Any other seed gives a sample of rounding noise, by moving each operator's inputs. With a ``sign`` of 1 or -1 it
    gives one of a pair of edge probes instead, which move each operator's results, further and in opposite ways.
    """

    def __init__(self, seed: int, sign: int = 0) -> None:
        super().__init__()
        self._mode = _ShadowMode(seed, sign, self.traits)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode.watching():
            yield

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(self._mode, "in_region", True)

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        shadows = self._mode.shadows
        return shadows.of(tensor) if shadows.differs(tensor) else tensor
