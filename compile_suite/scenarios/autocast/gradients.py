"""Backward under autocast, custom functions, and the weight cache."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios._variants import needing
from compile_suite.scenarios.autocast._setup import FINE, probe

pytestmark = pytest.mark.compile_requires("autocast", "bfloat16")


@pytest.mark.parametrize("dtype", ["bfloat16", needing("float16", "float16")])
@scenario
def backward(run: Run, dtype: str) -> None:
    """Backward runs in the dtype of its forward, and hands float32 gradients to float32 leaves."""
    kind, low = run.device.type, getattr(torch, dtype)

    @run.compile
    def loss(batch: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=low):
            return (batch @ weight).float().sum()

    batch, weight = probe(run.device)
    loss(batch, weight.requires_grad_()).backward()
    run.observe(weight=weight)
    assert weight.grad is not None
    assert weight.grad.dtype == torch.float32
    assert_values(weight.grad, 2)  # 2 * FINE in float32


@pytest.mark.parametrize("cast", [False, True], ids=["inherits", "cast_inputs"])
@scenario
def custom_function(run: Run, cast: bool) -> None:
    """`custom_bwd` gives backward the autocast state of forward, which `cast_inputs` turns off."""
    kind = run.device.type

    class Product(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=kind, cast_inputs=torch.float32 if cast else None)
        def forward(context: Any, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
            context.save_for_backward(left)
            return left @ right

        @staticmethod
        @torch.amp.custom_bwd(device_type=kind)
        def backward(context: Any, gradient: torch.Tensor) -> tuple[None, torch.Tensor]:
            return None, context.saved_tensors[0].t() @ gradient

    product = run.compile(lambda left, right: Product.apply(left, right))
    left, right = probe(run.device)
    with torch.autocast(kind, dtype=torch.bfloat16):
        result = product(left, right.requires_grad_())
    result.sum().backward()
    run.observe(right=right)
    assert result.dtype == (torch.float32 if cast else torch.bfloat16)
    assert_values(right.grad, 2 * FINE if cast else 2)


@pytest.mark.parametrize("cache", [True, False], ids=["on", "off"])
@scenario
def weight_cache(run: Run, cache: bool) -> None:
    """A weight that is used three times is cast once with the cache, and three times without."""
    kind, weight = run.device.type, parameter([[2, 0], [0, 2]], run.device)
    casts = []

    class CountCasts(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.ops.aten._to_copy.default and args[0].shape == weight.shape:
                casts.append(func)
            return func(*args, **(kwargs or {}))

    def chain(row: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.bfloat16, cache_enabled=cache):
            return row @ weight @ weight @ weight

    row = torch.ones(1, 2, device=run.device)
    with CountCasts():  # outside the region, since a dispatch mode turns compilation off
        chain(row)
    assert len(casts) == (1 if cache else 3)
    result = run.compile(chain)(row)
    result.sum().backward()
    run.observe(weight=weight)
    assert_values(result, 8)
    assert_values(weight.grad, 12)
