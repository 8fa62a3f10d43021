"""The float64 reference.

The program runs unchanged. Beside each tensor that the region touches lives a float64 shadow, and each operator
runs on the shadows too. So random numbers, autocast, explicit casts and closures need no help from the user.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from compile_suite.comparison.jitter import amplitude, jitter_
from compile_suite.comparison.poison import PassiveMode
from compile_suite.eager.adapter import Eager
from compile_suite.eager.tensors import storage_of

# These move, select or truncate values, and add no rounding error of their own.
_EXACT = set(
    "abs amax amin cat ceil clamp clone constant_pad_nd embedding flip floor floor_divide fmod frac gather index "  # noqa: SIM905
    "index_select masked_fill max maximum min minimum neg relu remainder repeat roll round select_backward sign "
    "slice_backward sort stack threshold_backward topk tril triu trunc where".split()
)


def _widened(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _home(device: torch.device) -> torch.device:
    return device if device.type == "cuda" else torch.device("cpu")  # other devices may lack float64


class _Shadows:
    """One flat shadow for each storage, so that views and in-place writes carry over by themselves."""

    def __init__(self) -> None:
        self._flat: weakref.WeakKeyDictionary[Any, tuple[Any, torch.Tensor | None]] = weakref.WeakKeyDictionary()

    def has(self, tensor: torch.Tensor) -> bool:
        storage = storage_of(tensor)
        return storage is not None and storage in self._flat

    def borrowed(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """A private copy of a tensor that has only been read, which costs less memory than keeping its shadow."""
        storage = storage_of(tensor)
        if storage is None or tensor.layout != torch.strided or not tensor.is_contiguous() or self.differs(tensor):
            return None
        self._flat[storage] = (None, None)  # so that a backward which reads it is shadowed too
        return tensor.to(_home(tensor.device), _widened(tensor.dtype), copy=True)

    def differs(self, tensor: torch.Tensor) -> bool:
        """Whether the shadow may hold other values than the tensor."""
        return self.has(tensor) and self._flat[storage_of(tensor)][1] is not None

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout == torch.sparse_coo:
            indices = tensor._indices().to(_home(tensor.device), copy=True)
            values = self.of(tensor._values()).clone()
            return torch.sparse_coo_tensor(
                indices, values, tensor.shape, is_coalesced=tensor.is_coalesced(), check_invariants=False
            )
        storage = storage_of(tensor)
        if storage is None:
            return tensor.to(_home(tensor.device), _widened(tensor.dtype), copy=True)
        part = tensor.dtype.to_real()
        form, flat = self._flat.get(storage, (None, None))
        if flat is None or form != (part, storage.nbytes()):  # new, resized, or reinterpreted as another dtype
            real = torch.empty(0, dtype=part, device=tensor.device).set_(storage)
            flat = real.to(_home(tensor.device), copy=True).to(_widened(part))
            self._flat[storage] = ((part, storage.nbytes()), flat)
        view = flat.view(_widened(tensor.dtype)).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
        view = view.conj() if tensor.is_conj() else view
        return torch._neg_view(view) if tensor.is_neg() else view

    def assign(self, tensor: torch.Tensor, shadow: torch.Tensor) -> None:
        if tensor.layout == shadow.layout == torch.sparse_coo:
            tensor, shadow = tensor._values(), shadow._values()
        storage = storage_of(tensor)
        if storage is None or tensor.shape != shadow.shape or shadow.layout != torch.strided:
            return
        whole = tensor.is_contiguous() and shadow.is_contiguous() and tensor.nbytes == storage.nbytes()
        if whole and shadow.dtype == torch.float64 and tensor.is_floating_point() and not shadow.storage_offset():
            self._flat[storage] = ((tensor.dtype, storage.nbytes()), shadow.view(-1))  # no second copy
        else:
            self.of(tensor).copy_(shadow)


class _ShadowMode(PassiveMode):
    def __init__(self, seed: int) -> None:
        super().__init__()
        self.shadows = _Shadows()
        self.seed = seed
        self.in_region = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        inputs = _tensors((args, kwargs))
        if (
            not isinstance(func, torch._ops.OpOverload)
            or func.is_view
            or torch.Tag.inplace_view in func.tags
            or not (self.in_region or any(map(self.shadows.has, inputs)))
        ):
            return func(*args, **kwargs)
        written = self._written(func, args, kwargs)
        if func.namespace == "aten":  # a custom operator may have effects that must not happen twice
            with contextlib.suppress(RuntimeError):
                for tensor in written:
                    self.shadows.of(tensor)  # from the values before the write
        random_before = self._random_state(func, inputs)
        result = func(*args, **kwargs)
        drew = random_before != self._random_state(func, inputs)
        try:
            if func is torch.ops.aten.native_dropout.default and drew:
                scale = 1 / (1 - args[1]) if args[1] < 1 else 0
                self.shadows.assign(result[0], self.shadows.of(args[0]) * result[1].to(_home(args[0].device)) * scale)
                return result
            if func.namespace == "aten" and not drew and "empty" not in func.__name__:
                return self._repeat_in_float64(func, args, kwargs, written, result)
        except Exception:  # no float64 kernel: the shadows restart from the real values
            pass
        for tensor in written:
            with contextlib.suppress(RuntimeError):
                self.shadows.assign(tensor, tensor.clone())
        return result

    @staticmethod
    def _written(func: Any, args: Any, kwargs: Any) -> list[torch.Tensor]:
        schema = func._schema.arguments
        values = {**{argument.name: value for argument, value in zip(schema, args, strict=False)}, **kwargs}
        names = [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
        if "batch_norm" in func.__name__ and "backward" not in func.__name__:  # they write without declaring it
            names += ["running_mean", "running_var"]
        return _tensors([values.get(name) for name in dict.fromkeys(names)])

    @staticmethod
    def _random_state(func: Any, inputs: list[torch.Tensor]) -> object:
        """Equal before and after an operator only if it drew no random number."""
        if torch.Tag.nondeterministic_seeded not in func.tags:
            return None
        if "attention" not in func.__name__ and "rnn" not in func.__name__:  # these draw only with dropout
            return object()
        device = inputs[0].device
        state = torch.get_rng_state() if device.type == "cpu" else torch.get_device_module(device).get_rng_state()
        return state.numpy().tobytes()

    def _repeat_in_float64(self, func: Any, args: Any, kwargs: Any, written: list[torch.Tensor], result: Any) -> Any:
        outputs = _tensors(result)
        inexact = [tensor for tensor in outputs + written if _is_inexact(tensor)]
        inputs = _tensors((args, kwargs))
        if not inexact and not isinstance(result, float) and not written and all(map(self._is_unrounded, inputs)):
            return result  # a comparison or an index of given values has one right answer
        rounds = func.__name__.partition(".")[0].rstrip("_") not in _EXACT and not kwargs.get("rounding_mode")
        dtype, size = torch.float64, 0.0
        if self.seed and rounds and inexact and inputs:
            dtype = max((tensor.dtype.to_real() for tensor in inexact), key=lambda dtype: torch.finfo(dtype).eps)
            size = amplitude(dtype, max(tensor.numel() for tensor in inputs) / max(1, inexact[0].numel()))

        def widen(value: Any) -> Any:
            if isinstance(value, torch.dtype):
                return _widened(value)
            if isinstance(value, torch.device):
                return _home(value)
            if not isinstance(value, torch.Tensor):
                return value
            private = self.shadows.borrowed(value)
            shadow = self.shadows.of(value) if private is None else private
            if not size or not _is_inexact(shadow) or shadow.layout != torch.strided:
                return shadow
            moved = shadow.resolve_conj()
            moved = moved.clone(memory_format=torch.contiguous_format) if private is None else moved
            jitter_(torch.view_as_real(moved) if moved.is_complex() else moved, dtype, size, self.seed)
            return shadow.copy_(moved) if any(value is tensor for tensor in written) else moved

        wide = func(*tree_map(widen, args), **tree_map(widen, kwargs))
        if isinstance(result, float):
            return wide
        for tensor, shadow in zip(outputs, _tensors(wide), strict=True):
            if tensor.layout != torch.strided or not any(storage_of(tensor) is storage_of(given) for given in inputs):
                self.shadows.assign(tensor, shadow)
        return result

    def _is_unrounded(self, tensor: torch.Tensor) -> bool:
        if not self.shadows.differs(tensor) or tensor.layout != torch.strided:
            return True
        shadow = self.shadows.of(tensor)
        return bool(torch.isclose(shadow, tensor.to(shadow), rtol=0, atol=0, equal_nan=True).all())


class Float64(Eager):
    """Seed 0 gives the float64 reference. Any other seed adds simulated rounding errors to it."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._mode = _ShadowMode(seed)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode:
            yield

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        self._mode.in_region = True
        try:
            yield
        finally:
            self._mode.in_region = False

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        shadows = self._mode.shadows
        return shadows.of(tensor) if shadows.differs(tensor) else tensor
