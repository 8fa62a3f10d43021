"""Fused optimizers. Their public step compiles nothing, so the operators are also put into graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios._variants import FUSED, needing

# One step at lr=0.5 from weights [1, 2] with gradients [2, -4].
AFTER_ONE_STEP = {"Adagrad": [0.5, 2.5], "Adam": [0.5, 2.5], "AdamW": [0.495, 2.49], "SGD": [0, 4]}


@pytest.mark.parametrize("name", FUSED)
@scenario(export=False)
def known_step(run: Run, name: str) -> None:
    """One fused step gives the values of the documented formula."""
    weight = parameter([1, 2], run.device, grad=[2, -4])
    optimizer = getattr(torch.optim, name)([weight], lr=0.5, fused=True)
    run.compile(lambda: optimizer.step())()
    run.observe(optimizer=optimizer)
    assert_values(weight, AFTER_ONE_STEP[name])


@pytest.mark.parametrize("name", [*FUSED, needing("amsgrad", "fused_adam")])
@scenario
def operator(run: Run, name: str) -> None:
    """The fused operator itself, in a whole graph, gives the same values."""
    aten = torch.ops.aten

    @run.compile(fullgraph=True)
    def step(weights: Any, gradients: Any, first: Any, second: Any, counts: Any) -> None:
        common = {"lr": 0.5, "weight_decay": 0.01 if name == "AdamW" else 0.0, "maximize": False}
        if name == "SGD":
            aten._fused_sgd_(
                weights, gradients, [], momentum=0.0, dampening=0.0, nesterov=False, is_first_step=True, **common
            )
        elif name == "Adagrad":
            aten._fused_adagrad_(weights, gradients, first, counts, lr_decay=0.0, eps=1e-10, **common)
        else:
            adam = aten._fused_adamw_ if name == "AdamW" else aten._fused_adam_
            maxima = [torch.zeros_like(second[0])] if name == "amsgrad" else []
            options = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": name == "amsgrad"}
            adam(weights, gradients, first, second, maxima, counts, **options, **common)

    state = [
        [torch.tensor(values, device=run.device)] for values in ([1.0, 2.0], [2.0, -4.0], [0.0, 0.0], [0.0, 0.0], 1.0)
    ]
    step(*state)
    assert_values(state[0][0], AFTER_ONE_STEP["Adam" if name == "amsgrad" else name])


@pytest.mark.parametrize("name", FUSED)
@scenario(requires=["autocast", "grad_scaler", "float16"], export=False)
def with_autocast_and_scaler(run: Run, name: str) -> None:
    """Under autocast and GradScaler, fused trains as unfused does, and skips the same step."""
    device = run.device

    def trainer(fused: bool) -> tuple[torch.Tensor, torch.amp.GradScaler, Callable[[torch.Tensor], torch.Tensor]]:
        weight = parameter([[0.5, -1], [2, 0.25]], device)
        optimizer = getattr(torch.optim, name)([weight], lr=0.125, fused=fused)
        scaler = torch.amp.GradScaler(device.type, init_scale=8.0)

        def step(batch: torch.Tensor) -> torch.Tensor:
            optimizer.zero_grad()
            with torch.autocast(device.type, dtype=torch.float16):
                loss = (batch @ weight).float().sum()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            return loss

        return weight, scaler, step

    (weight, scaler, step), (twin, twin_scaler, twin_step) = trainer(fused=True), trainer(fused=False)
    compiled_step = run.compile(step)
    for gain in (1.0, 2.0**17, 2.0):  # the second overflows float16
        batch = torch.tensor([[1.0, -0.5]], device=device) * gain
        compiled_step(batch)
        twin_step(batch)
        run.observe(weight=weight, scaler=scaler)
        assert_values(weight, twin)
    assert scaler.get_scale() == twin_scaler.get_scale() == 4.0
