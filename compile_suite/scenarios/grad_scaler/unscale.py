"""``GradScaler.unscale_`` on dense and sparse gradients."""

from __future__ import annotations

import math

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios._variants import needing
from compile_suite.scenarios.grad_scaler._setup import ready_scaler

pytestmark = pytest.mark.compile_requires("grad_scaler")


@pytest.mark.parametrize("kind", ["contiguous", "transposed", "strided", needing("mixed_dtypes", "float64")])
@scenario(export=False)
def dense(run: Run, kind: str) -> None:
    """Unscaling divides each gradient by the scale, in place, whatever its strides and dtype."""
    weights = [parameter([[0, 0], [0, 0]], run.device, grad=[[4, 8], [12, 16]])]
    if kind == "transposed":
        weights[0].grad = torch.tensor([[4.0, 12.0], [8.0, 16.0]], device=run.device).t()
    elif kind == "strided":
        weights[0].grad = torch.tensor([[4, math.inf, 8], [12, math.inf, 16]], device=run.device)[:, ::2]
    elif kind == "mixed_dtypes":
        weights.append(parameter([[0, 0], [0, 0]], run.device, grad=[[4, 8], [12, 16]], dtype=torch.float64))
    optimizer, scaler = torch.optim.SGD(weights, lr=1.0), ready_scaler(run.device)

    @run.compile
    def unscale() -> None:
        scaler.unscale_(optimizer)
        scaler.update()

    unscale()
    run.observe(weights=weights, scaler=scaler)
    for weight in weights:
        assert_values(weight.grad, [[1, 2], [3, 4]])
    assert scaler.get_scale() == 4.0  # nothing overflowed, not even between the strided elements


@pytest.mark.parametrize("value", ["8", "inf", "nan"])
@scenario(requires="sparse", export=False)
def sparse(run: Run, value: str) -> None:
    """A sparse gradient is unscaled, and one that holds inf or NaN skips the step."""
    weight = parameter([1, 1, 1], run.device)
    weight.grad = torch.sparse_coo_tensor(torch.tensor([[0, 2]]), [4.0, float(value)], (3,), device=run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)

    @run.compile
    def step() -> None:
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    step()
    run.observe(weight=weight, scaler=scaler)
    assert_values(weight.grad, [1, 0, float(value) / 4])
    assert_values(weight, [0, 1, -1] if value == "8" else 1)
    assert scaler.get_scale() == (4.0 if value == "8" else 2.0)


@pytest.mark.parametrize("indices", [[0, 0], [0, 1]], ids=["duplicates", "distinct"])
@scenario(requires=["sparse", "float16"], export=False)
def sparse_float16_sum_overflows(run: Run, indices: list[int]) -> None:
    """Two finite float16 values at one index overflow once summed, and that counts as an overflow."""
    weight = parameter([1, 1], run.device, dtype=torch.float16)
    weight.grad = torch.sparse_coo_tensor(
        torch.tensor([indices]), [64000.0, 64000.0], (2,), dtype=torch.float16, device=run.device
    )
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)

    @run.compile
    def unscale(inverse: torch.Tensor, found: torch.Tensor) -> torch.Tensor:
        # The public `unscale_` refuses float16; sharded scalers and fused optimizers come this way.
        return sum(scaler._unscale_grads_(optimizer, inverse, found, allow_fp16=True).values(), found)

    found = unscale(torch.full((), 0.25, device=run.device), torch.zeros((), device=run.device))
    run.observe(weight=weight)
    assert_values(found, indices[0] == indices[1])


@scenario(export=False)
def twice_is_an_error(run: Run) -> None:
    """A second `unscale_` before `update` is refused, and divides nothing again."""
    weight = parameter([1], run.device, grad=[8])
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)
    unscale = run.compile(lambda: scaler.unscale_(optimizer))
    unscale()
    with run.raises(RuntimeError, match="already been called"):
        unscale()
    run.observe(weight=weight)
    assert_values(weight.grad, 2)


@scenario(requires="float16", export=False)
def float16_is_an_error(run: Run) -> None:
    """Float16 gradients are refused."""
    weight = parameter([1], run.device, grad=[8], dtype=torch.float16)
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)
    with run.raises(ValueError, match="Attempting to unscale FP16 gradients"):
        run.compile(lambda: scaler.unscale_(optimizer))()


@pytest.mark.parametrize("value", ["8", "inf", "nan"])
@scenario(ops="_amp_foreach_non_finite_check_and_unscale_")
def operator(run: Run, value: str) -> None:
    """The operator behind `unscale_` reaches the backend, unscales, and flags inf and NaN."""

    @run.compile(fullgraph=True)
    def unscale(gradients: list[torch.Tensor], found: torch.Tensor, inverse: torch.Tensor) -> None:
        torch.ops.aten._amp_foreach_non_finite_check_and_unscale_(gradients, found, inverse)

    gradients = [torch.tensor([4.0, float(value)], device=run.device), torch.full((2, 2), 12.0, device=run.device)]
    found = torch.zeros(1, device=run.device)
    unscale(gradients, found, torch.full((1,), 0.25, device=run.device))
    assert_values(gradients[0], [1, float(value) / 4])
    assert_values(gradients[1], 3)
    assert_values(found, value != "8")
