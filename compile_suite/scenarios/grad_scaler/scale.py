"""How the scale grows, backs off, and is saved."""

from __future__ import annotations

import math
from typing import Any

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios.grad_scaler._setup import ready_scaler

pytestmark = pytest.mark.compile_requires("grad_scaler")


@scenario
def growth_and_backoff(run: Run) -> None:
    """The scale doubles after two clean steps in a row, and halves at an overflow."""
    weight = parameter([1], run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), ready_scaler(run.device, growth_interval=2)

    @run.compile
    def step(gain: torch.Tensor) -> None:
        optimizer.zero_grad()
        scaler.scale((weight * gain).sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    for gain, scale in [(1, 4), (1, 8), (1, 8), (math.inf, 4), (1, 4), (1, 8)]:
        step(torch.full((1,), float(gain), device=run.device))
        run.observe(weight=weight, scaler=scaler)
        assert scaler.get_scale() == scale
    assert_values(weight, -0.25)


@scenario(ops="_amp_update_scale_")
def update_operator(run: Run) -> None:
    """The operator behind `update` reaches the backend, and grows and backs off alike."""

    @run.compile(fullgraph=True)
    def update(scale: torch.Tensor, streak: torch.Tensor, found: torch.Tensor) -> None:
        torch.ops.aten._amp_update_scale_(scale, streak, found, 2.0, 0.5, 2)

    scale, streak = torch.full((1,), 4.0, device=run.device), torch.zeros(1, dtype=torch.int32, device=run.device)
    for found, expected in [(0.0, 4), (0.0, 8), (1.0, 4)]:
        update(scale, streak, torch.full((1,), found, device=run.device))
        assert_values(scale, expected)


@scenario
def nested_outputs(run: Run) -> None:
    """`scale` multiplies every tensor of a nested list or tuple, and keeps the nesting."""
    scaler = ready_scaler(run.device)

    @run.compile
    def scaled(loss: torch.Tensor) -> Any:
        nested: Any = [loss, (loss + 1, loss * 3)]
        return scaler.scale(nested)

    first, (second, third) = scaled(torch.full((2,), 2.0, device=run.device))
    assert_values(torch.stack([first, second, third]), [[8], [12], [24]])


@scenario
def state_dict_round_trip(run: Run) -> None:
    """A scaler that is loaded from another's `state_dict` goes on with its scale and its streak."""
    weight = parameter([1], run.device)
    optimizer = torch.optim.SGD([weight], lr=0.25)

    @run.compile
    def step(scaler: torch.amp.GradScaler) -> None:
        optimizer.zero_grad()
        scaler.scale(weight.square().sum()).backward()
        scaler.step(optimizer)
        scaler.update()

    saved, loaded = ready_scaler(run.device, growth_interval=2), torch.amp.GradScaler(run.device.type)
    step(saved)
    loaded.load_state_dict(saved.state_dict())
    step(loaded)
    run.observe(weight=weight)
    assert (saved.get_scale(), loaded.get_scale()) == (4.0, 8.0)
    assert_values(weight, 0.25)


@scenario
def disabled(run: Run) -> None:
    """With `enabled=False` nothing is scaled, and no step is skipped."""
    weight = parameter([1, 1], run.device)
    optimizer, scaler = torch.optim.SGD([weight], lr=0.5), torch.amp.GradScaler(run.device.type, enabled=False)

    @run.compile
    def step(gain: torch.Tensor) -> None:
        scaler.scale((weight * gain).sum()).backward()
        scaler.unscale_(optimizer)
        scaler.step(optimizer)
        scaler.update()

    step(torch.tensor([1, math.inf], device=run.device))
    run.observe(weight=weight)
    assert_values(weight, [0.5, -math.inf])
    assert scaler.state_dict() == {}
