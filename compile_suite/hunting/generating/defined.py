"""Tells the programs that have one right answer from those that eager merely accepts."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import torch

from compile_suite.eager.passive import PassiveMode, always_draws, arguments_of, tensors_in, written_by
from compile_suite.eager.tensors import byte_span, storage_of

_LARGEST = 2.0**24  # float32 holds every integer up to here, and no product of two such overflows 64 bits
_LARGEST_HALF = 2.0**12
_RESIDUE = 1e-5
_MOST_CHECKED = 2**20  # elements, since the checks here take many times the memory of a result

# These copy numbers or make constants, so their bits are owed.
_MOVING = {
    *("_to_copy", "cat", "clone", "copy", "fill", "flip", "full", "full_like", "gather", "index", "index_copy"),
    *("index_fill", "index_put", "index_select", "lift_fresh", "masked_fill", "ones_like", "roll", "scalar_tensor"),
    *("scatter", "select_scatter", "slice_scatter", "stack", "where", "zero", "zeros_like"),
}
_NEVER_GROWING = {"bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "eq", "ge", "gt", "le", "lt", "ne"}
_ZERO_READING = {
    *("all", "any", "count_nonzero", "heaviside", "nonzero", "sgn", "sign"),
    *("ceil", "floor", "floor_divide", "remainder"),  # these jump at zero
}
_FINITE_ONLY = re.compile("grid_sampler|multi(label)?_margin_loss")
_ORDERING = {"kthvalue", "median", "mode", "nanmedian", "sort", "topk"}
# The argument whose sign decides the result, even if it is a zero or a NaN.
_SIGN_READING = {
    **dict.fromkeys(["angle", "digamma", "reciprocal", "rsqrt", "signbit", "pow", "polygamma"], (0,)),
    **dict.fromkeys(["copysign", "div", "floor_divide"], (1,)),
    "atan2": (0, 1),
}


class Undefined(BaseException):
    """A program must not be able to catch this."""


class Defined(PassiveMode):
    """Raises ``Undefined`` at the first operator whose result torch does not promise."""

    def __init__(self, inputs: Sequence[torch.Tensor]) -> None:
        super().__init__()
        self.seen: set[str] = set()
        self._exact = {storage_of(tensor) for tensor in inputs}  # no rounding has touched these
        self._punned: set[torch.UntypedStorage | None] = set()  # and these are read as another dtype
        self._expanded = {tensor.untyped_storage() for tensor in inputs if _is_expanded(tensor)}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name, used = func.overloadpacket.__name__.removesuffix("_"), tensors_in([args, kwargs])
        self.seen.add(name)
        _require(not always_draws(func), "it draws random numbers")
        _require(all(it.layout == torch.strided for it in used), "it has a sparse tensor")
        if func is torch.ops.aten.view.dtype and args[0].dtype != args[1]:
            _require(storage_of(args[0]) in self._exact, "it reads the bits of a rounded number")
            _require(args[0].dtype != torch.bool, "it could give a boolean other bits than 0 or 1")
            self._punned.add(storage_of(args[0]))
        if func.is_view or torch.Tag.inplace_view in func.tags:
            views = func(*args, **kwargs)
            self._expanded |= {view.untyped_storage() for view in tensors_in(views) if _is_expanded(view)}
            return views
        written, given = written_by(func, args, kwargs), arguments_of(func, args, kwargs)
        _check_overlaps(written, used, torch.Tag.pointwise in func.tags or name == "copy")
        _require(all(it.untyped_storage() not in self._expanded for it in written), "it writes to an expanded tensor")
        _check_indices(name, given)
        _check_ties(name, given)
        _check_cast(name, given)
        self._check_signs(name, args)
        self._check_equality(name, args, kwargs)
        largest, finite = max(map(_magnitude, used), default=0), all(map(_is_finite, used))
        _require(finite or not _FINITE_ONLY.search(name), "it has a place or a margin that is not finite")
        _require(largest <= _LARGEST or name in _MOVING | _NEVER_GROWING, "it computes with huge numbers")
        exact = name in _MOVING and all(storage_of(it) in self._exact for it in used if _rounds(it))
        exact &= len({it.dtype for it in used if _rounds(it)}) < 2 and "dtype" not in kwargs
        result = func(*args, **kwargs)
        for tensor in tensors_in([result, written]):
            _require(tensor.layout == torch.strided and not tensor.is_quantized, "it has a sparse tensor")
            _require(tensor.numel() <= _MOST_CHECKED, "it makes a huge tensor")
            if "empty" not in name:
                _check_range(tensor, largest, finite)
                self._note(tensor, exact or not _rounds(tensor), is_new=not written)
        return result

    def _check_signs(self, name: str, args: Any) -> None:
        """IEEE 754 leaves the sign of a NaN open, and that of the larger of two zeros."""
        for tensor in tensors_in([args[index : index + 1] for index in _SIGN_READING.get(name, ())]):
            if _rounds(tensor):
                _require(storage_of(tensor) in self._exact or bool((tensor != 0).all()), "a computed zero has a sign")
                _require(name not in ("copysign", "signbit") or not tensor.isnan().any(), "it reads the sign of a NaN")

    def _check_equality(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        """What cancellation leaves in eager may be exactly zero in another order of additions."""
        rounded = [it for it in tensors_in(args) if _rounds(it) and storage_of(it) not in self._exact]
        if name in ("eq", "ne") and rounded:
            rounded = [torch.sub(*(torch.as_tensor(it).to(torch.complex128) for it in args[:2]))]
        elif not (name in _ZERO_READING or name.startswith("logical_") or kwargs.get("dtype") is torch.bool):
            return
        for size in map(torch.abs, rounded):
            _require(not ((size > 0) & (size < _RESIDUE)).any(), "it asks whether a residue of rounding is zero")

    def _note(self, tensor: torch.Tensor, exact: bool, is_new: bool) -> None:
        if not exact:
            _require(storage_of(tensor) not in self._punned, "it reads the bits of a rounded number")
            self._exact.discard(storage_of(tensor))
        elif is_new:
            self._exact.add(storage_of(tensor))


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Undefined(otherwise)


def _rounds(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _is_expanded(tensor: torch.Tensor) -> bool:
    strides = zip(tensor.shape, tensor.stride(), strict=True) if tensor.layout == torch.strided else ()
    return any(size > 1 and not stride for size, stride in strides)


def _is_finite(tensor: torch.Tensor) -> bool:
    return not _rounds(tensor) or bool(tensor.isfinite().all())


def _magnitude(tensor: torch.Tensor) -> float:
    wide = tensor.abs().double() if tensor.is_complex() else tensor.double().abs()
    return float(wide.nan_to_num(0, 0, 0).max()) if tensor.numel() else 0


def _check_range(result: torch.Tensor, largest_used: float, from_finite: bool) -> None:
    """A compiler may keep a 16-bit intermediate in 32 bits, where it does not overflow."""
    is_half = result.is_floating_point() and result.itemsize < 4
    _require(_magnitude(result) <= max(largest_used, _LARGEST_HALF if is_half else _LARGEST), "its numbers grow huge")
    _require(not (is_half and from_finite and result.isinf().any()), "a 16-bit float may have overflowed")


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    size = tensor.itemsize
    strides = [*(stride * size for stride in tensor.stride()), 1]
    places = torch.arange(byte_span(tensor)[1])
    return places.as_strided([*tensor.shape, size], strides, int(tensor.storage_offset()) * size).flatten()


def _check_overlaps(written: list[torch.Tensor], used: list[torch.Tensor], elementwise: bool) -> None:
    """An elementwise operator may read the very element that it writes. Any other overlap depends on loop order."""
    for target in (it for it in written if it.numel()):
        places = _bytes_of(target)
        _require(not _repeats(places), "it writes twice to one element")
        sharing = [it for it in used if storage_of(it) is storage_of(target)]
        sharing.pop(next(index for index, it in enumerate(sharing) if it is target))
        for other in map(_bytes_of, sharing):
            in_step = elementwise and torch.equal(other, places)
            _require(in_step or not torch.isin(other, places).any(), "it reads memory that it is writing")


def _repeats(values: torch.Tensor) -> bool:
    return len(values.unique()) < values.numel()


def _check_indices(name: str, given: dict[str, Any]) -> None:
    """Of two writes to one place, either may win."""
    if given.get("accumulate") or given.get("reduce") or not isinstance(target := given.get("self"), torch.Tensor):
        return
    places = torch.arange(target.numel()).view(target.shape)
    if "index_put" in name:
        places = torch.ops.aten.index(places, given["indices"])
    elif name == "scatter" and "src" in given:
        places = places.gather(given["dim"], given["index"])
    elif name == "index_copy":
        places = places.index_select(given["dim"], given["index"])
    elif name == "put":
        places = places.take(given["index"])
    _require(not _repeats(places), "it writes twice to one index")


def _check_ties(name: str, given: dict[str, Any]) -> None:
    """Equal elements may come in any order."""
    if name in _ORDERING and not given.get("stable") and given["self"].ndim:
        ordered = given["self"].double().nan_to_num(math.pi).sort(given.get("dim", -1)).values
        _require(bool(ordered.diff(dim=given.get("dim", -1)).all()), "it orders equal elements")


def _check_cast(name: str, given: dict[str, Any]) -> None:
    target = given.get("self") if name == "copy" else None
    dtype = target.dtype if target is not None else given.get("dtype")
    source = given.get("src" if name == "copy" else "self")
    if "_like" in name or name.startswith("new_") or not isinstance(source, torch.Tensor):
        return
    if dtype in (None, torch.bool, source.dtype) or dtype.is_complex:
        return
    _require(not source.is_complex(), "it casts away an imaginary part")
    if not dtype.is_floating_point:
        limits, wide = torch.iinfo(dtype), source.double()
        _require(bool(((wide >= limits.min) & (wide <= limits.max)).all()), "it casts a number that is out of range")
