"""Questions about a tensor that only private API answers."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes

COMPRESSED_LAYOUTS = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
_PACKED = re.compile(r"torch\.(bits|float4|u?int[1-7]$)")  # these have bits, and no arithmetic


def has_values(tensor: torch.Tensor) -> bool:
    return not (isinstance(tensor, FakeTensor) or tensor.is_meta)


def type_of(tensor: torch.Tensor) -> type:
    return torch.Tensor if isinstance(tensor, FakeTensor) or is_awaitable(tensor) else type(tensor)


def is_awaitable(tensor: torch.Tensor) -> bool:
    """Eager wraps the result of a collective until it is used, and a graph waits before it returns."""
    return type(tensor).__name__ == "AsyncCollectiveTensor"


def awaited(tensor: Any) -> torch.Tensor:
    return tensor.trigger_wait() if is_awaitable(tensor) else tensor


def is_distributed(tensor: torch.Tensor) -> bool:
    return type(tensor).__name__ == "DTensor"


def placement_of(tensor: Any) -> str:
    return f"{', '.join(map(repr, tensor.placements))} on ranks {tensor.device_mesh.mesh.tolist()}"


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """The memory behind a tensor's values, where it has any that another tensor could share."""
    if tensor.layout == torch.sparse_coo:
        tensor = tensor._values()
    if tensor.layout != torch.strided or tensor.is_nested or tensor._is_zerotensor() or not has_values(tensor):
        return None
    try:
        return tensor.untyped_storage() if tensor.numel() else None
    except (RuntimeError, NotImplementedError):
        return None


def materialized(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in ordinary memory, free of lazy conjugation, negation and zeros."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # a region that is called under vmap or grad
        tensor = torch._C._functorch.get_unwrapped(tensor)
    tensor = tensor.detach()
    if _PACKED.match(str(tensor.dtype)):
        return tensor.view(torch.uint8 if tensor.itemsize == 1 else torch.int16)
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype)
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.is_mkldnn:
        return tensor.to_dense()
    return tensor.resolve_conj().resolve_neg()


def byte_span(tensor: torch.Tensor) -> tuple[int, int]:
    """From the first byte of a strided tensor in its storage to just past the last."""
    start = int(tensor.storage_offset())
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return start * tensor.itemsize, (start + last + 1) * tensor.itemsize


def is_freed(tensor: torch.Tensor) -> bool:
    """Sharding resizes a storage to nothing, and reading its tensor would then end the process."""
    storage = storage_of(tensor) if type(tensor) in (torch.Tensor, torch.nn.Parameter) else None
    return storage is not None and tensor.is_cpu | tensor.is_cuda and not storage.nbytes()


def is_attached(tensor: torch.Tensor) -> bool:
    """Whether a backward from this tensor reaches another tensor."""
    try:
        return tensor.grad_fn is not None
    except RuntimeError:  # a view whose base was changed in place in a way that autograd forbids
        return False


def can_backpropagate(tensor: torch.Tensor) -> bool:
    # A view made under no_grad claims requires_grad, yet has no path to its base.
    return tensor.requires_grad and (is_attached(tensor) or not tensor._is_view())


def is_traced(tensor: torch.Tensor) -> bool:
    """Whether a tracer or a ``torch.func`` transform stands between the tensor and its values."""
    return isinstance(tensor, FakeTensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor)


@contextlib.contextmanager
def unobserved() -> Iterator[None]:
    """Run the harness's own operators outside the program's modes."""
    with (
        _disable_current_modes(),
        torch._C._DisableAutocast(),
        torch.no_grad(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
    ):
        yield


def generator_states() -> list[list[int]]:
    accelerator = torch.get_device_module()
    started = getattr(accelerator, "is_initialized", bool)() and hasattr(accelerator, "get_rng_state")
    return [state.tolist() for state in (torch.get_rng_state(), *([accelerator.get_rng_state()] if started else []))]
