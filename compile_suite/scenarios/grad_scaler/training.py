"""The training recipes of the AMP documentation."""

from __future__ import annotations

import math
from typing import Any

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, optimizer_from, parameter
from compile_suite.scenarios._variants import from_optim_db, needing
from compile_suite.scenarios.grad_scaler._setup import ready_scaler

pytestmark = pytest.mark.compile_requires("grad_scaler")


@pytest.mark.parametrize("fused", [needing(False, name="forloop"), needing(True, "fused_adam", name="fused")])
@scenario(export=False)
def overflow_skips_the_step(run: Run, fused: bool) -> None:
    """A step whose gradients overflow changes no weight and halves the scale."""
    weight = parameter([1, 2], run.device)
    optimizer, scaler = torch.optim.Adam([weight], lr=0.25, fused=fused), ready_scaler(run.device)

    @run.compile
    def step(batch: torch.Tensor) -> torch.Tensor:
        optimizer.zero_grad()
        loss = (weight * batch).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    for gain, expected in [(1.0, [0.75, 1.75]), (math.inf, [0.75, 1.75]), (1.0, [0.5, 1.5])]:
        step(torch.full((2,), gain, device=run.device))
        run.observe(optimizer=optimizer, scaler=scaler)
        assert_values(weight, expected, rtol=1e-4)
    assert scaler.get_scale() == 2.0


@scenario(export=False)
def clipping_after_unscale(run: Run) -> None:
    """After `unscale_`, clipping sees the true norm, and `step` does not unscale again."""
    weight = parameter([0, 0], run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)

    @run.compile
    def step(slope: torch.Tensor) -> torch.Tensor:
        scaler.scale((weight * slope).sum()).backward()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_([weight], max_norm=1.0)
        scaler.step(optimizer)
        scaler.update()
        return norm

    assert_values(step(torch.tensor([3.0, 4.0], device=run.device)), 5)
    run.observe(weight=weight)
    assert_values(weight, [-0.6, -0.8])


@scenario(export=False)
def accumulation(run: Run) -> None:
    """Scaled gradients add up over several batches, and are unscaled once."""
    weight = parameter([0, 0], run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=1.0), ready_scaler(run.device)

    @run.compile
    def scaled_loss(batch: torch.Tensor) -> torch.Tensor:
        return scaler.scale((weight * batch).sum() / 2)

    for batch in ([1.0, 2.0], [3.0, 6.0]):
        scaled_loss(torch.tensor(batch, device=run.device)).backward()
    assert_values(weight.grad, [8, 16])
    scaler.step(optimizer)
    run.observe(weight=weight)
    assert_values(weight, [-2, -4])


@scenario(export=False)
def gradient_penalty(run: Run) -> None:
    """A penalty on gradients that were taken from the scaled loss trains as it would without scaling."""
    weight = parameter([1, 2], run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5), ready_scaler(run.device)

    @run.compile  # AOTAutograd has no double backward, so the first gradient is taken outside
    def penalised(loss: torch.Tensor, scaled_gradient: torch.Tensor, inverse: float) -> torch.Tensor:
        return scaler.scale(loss + (scaled_gradient * inverse).square().sum())

    loss = weight.square().sum()
    (scaled_gradient,) = torch.autograd.grad(scaler.scale(loss), weight, create_graph=True)
    penalised(loss, scaled_gradient, 1 / scaler.get_scale()).backward()
    scaler.step(optimizer)
    run.observe(weight=weight)
    assert_values(weight, [-4, -8])  # the gradient is 2w + 8w


@scenario(export=False)
def several_optimizers(run: Run) -> None:
    """Each optimizer skips by its own gradients, and one overflow is enough to back off."""
    weights = [parameter([1], run.device), parameter([1], run.device)]
    optimizers, scaler = [torch.optim.SGD([weight], lr=0.5) for weight in weights], ready_scaler(run.device)

    @run.compile
    def step(gains: torch.Tensor) -> None:
        scaler.scale((torch.cat(list(weights)) * gains).sum()).backward()
        scaler.step(optimizers[0])
        scaler.step(optimizers[1])
        scaler.update()

    step(torch.tensor([1, math.inf], device=run.device))
    run.observe(weights=weights, scaler=scaler)
    assert_values(torch.cat(list(weights)), [0.5, 1])
    assert scaler.get_scale() == 2.0


@pytest.mark.parametrize(
    "config",
    from_optim_db(
        lambda config: config["id"].endswith("-default") and not config["needs_closure"],  # a scaler takes no closure
        by_default=lambda config: config["implementation"] == "fused" or config["optimizer"] == "SGD",
    ),
)
@scenario(export=False)
def spoiled_after_unscale(run: Run, config: dict[str, Any]) -> None:
    """Gradients that turn NaN after `unscale_` go unnoticed: the step is taken, and the scale stays."""
    weight = parameter([[1, 2], [3, 4]], run.device, grad=[[4, 4], [4, 4]])
    if "sparse" in config["requires"]:
        weight.grad = torch.full_like(weight, 4).to_sparse()
    optimizer, scaler = optimizer_from(config, [weight]), ready_scaler(run.device)

    @run.compile
    def step() -> None:
        scaler.step(optimizer)
        scaler.update()

    scaler.unscale_(optimizer)
    assert weight.grad is not None
    weight.grad.mul_(math.nan)
    step()
    run.observe(optimizer=optimizer, scaler=scaler)
    assert scaler.get_scale() == 4.0
    if config["optimizer"] == "Rprop":  # it uses only the sign, which is 0 for NaN
        assert_values(optimizer.state[weight]["step"], 1)
    else:
        assert weight.isnan().all()
