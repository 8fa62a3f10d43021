"""Where the float64 shadow of each tensor is kept."""

from __future__ import annotations

import weakref
from typing import Any

import torch

from compile_suite.eager.tensors import storage_of
from compile_suite.standalone.accelerators import is_capturing
from compile_suite.standalone.run import Invalid


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else dtype


def home(device: torch.device) -> torch.device:
    return device if device.type == "cuda" else torch.device("cpu")  # other devices may lack float64


def _wide_copy(tensor: torch.Tensor) -> torch.Tensor:
    """In two steps, and spot-checked: some devices write nothing when asked to move and widen at once."""
    wide = tensor.to(home(tensor.device)).to(widened(tensor.dtype), copy=True)
    if (
        type(tensor) is torch.Tensor
        and storage_of(tensor) is not None
        and tensor.is_contiguous()
        and not is_capturing()
    ):
        # The base's tolist, since a float64 run replaces Tensor's.
        first, second = (str(torch._C.TensorBase.tolist(values.reshape(-1)[:4])) for values in (tensor, wide))
        if first != second:
            raise Invalid(f"a float64 copy of {first} reads {second}")
    return wide


class Shadows:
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
        return _wide_copy(tensor.detach())

    def differs(self, tensor: torch.Tensor) -> bool:
        """Whether the shadow may hold other values than the tensor."""
        return self.has(tensor) and self._flat[storage_of(tensor)][1] is not None

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.layout == torch.sparse_coo:
            indices = tensor._indices().to(home(tensor.device), copy=True)
            values = self.of(tensor._values()).clone()
            return torch.sparse_coo_tensor(
                indices, values, tensor.shape, is_coalesced=tensor.is_coalesced(), check_invariants=False
            )
        storage = storage_of(tensor)
        if storage is None:
            return _wide_copy(tensor)
        part = tensor.dtype.to_real()
        form, flat = self._flat.get(storage, (None, None))
        if flat is None or form != (part, storage.nbytes()):  # new, resized, or reinterpreted as another dtype
            if flat is not None and form[1] == storage.nbytes():  # bits show this run's rounding, not the real one's
                flat = _wide_copy(flat.to(form[0]).view(part))
            else:
                flat = _wide_copy(torch.empty(0, dtype=part, device=tensor.device).set_(storage))
            self._flat[storage] = ((part, storage.nbytes()), flat)
        view = flat.view(widened(tensor.dtype)).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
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
