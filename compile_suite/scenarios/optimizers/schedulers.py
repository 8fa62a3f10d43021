"""Learning rates that change. Twelve steps are enough to pass Dynamo's recompile limit of eight."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter

RATES = {
    "ExponentialLR": ({"gamma": 0.5}, lambda step: 0.5**step),
    "LinearLR": ({"start_factor": 1.0, "end_factor": 0.25, "total_iters": 12}, lambda step: 1 - step / 16),
    "StepLR": ({"step_size": 4, "gamma": 0.5}, lambda step: 0.5 ** (step // 4)),
}


@pytest.mark.parametrize(
    ("name", "scheduler", "rate"),
    [
        ("SGD", "ExponentialLR", "float"),
        ("SGD", "StepLR", "float"),
        ("SGD", "ExponentialLR", "tensor"),
        ("Adam", "LinearLR", "float"),
        ("Adam", "LinearLR", "tensor"),
    ],
)
@scenario(export=False)
def twelve_steps(run: Run, name: str, scheduler: str, rate: str) -> None:
    """Each step uses the scheduled rate. The baseline shows which kind of rate recompiles."""
    weight = parameter([0, 0], run.device, grad=[1, -1])  # Adam and SGD then both move by exactly the rate
    optimizer = getattr(torch.optim, name)([weight], lr=torch.tensor(1.0) if rate == "tensor" else 1.0, foreach=False)
    options, rate_at = RATES[scheduler]
    schedule = getattr(torch.optim.lr_scheduler, scheduler)(optimizer, **options)
    step = run.compile(lambda: optimizer.step())
    for _ in range(12):
        step()
        schedule.step()
    run.observe(weight=weight, schedule=schedule)
    travelled = sum(map(rate_at, range(12)))
    assert_values(weight, [-travelled, travelled], rtol=1e-4)


@scenario(export=False)
def scheduler_inside_the_region(run: Run) -> None:
    """A scheduler that steps inside the region keeps its count and its tensor rate."""
    weight = parameter([0, 0], run.device, grad=[1, -1])
    optimizer = torch.optim.Adam([weight], lr=torch.tensor(1.0), foreach=False)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, gamma=0.5)

    @run.compile
    def step() -> None:
        optimizer.step()
        schedule.step()

    for _ in range(12):
        step()
    run.observe(optimizer=optimizer, schedule=schedule)
    assert schedule.last_epoch == 12
    assert_values(weight, [-2 + 0.5**11, 2 - 0.5**11], rtol=1e-4)
