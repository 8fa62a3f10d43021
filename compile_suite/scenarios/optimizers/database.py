"""Every optimizer, configuration and implementation in torch's ``optim_db``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import optimizer_from
from compile_suite.scenarios._variants import from_optim_db


def _in_default_tier(config: dict[str, Any]) -> bool:
    common = config["optimizer"] in ("Adagrad", "Adam", "AdamW", "SGD")
    return config["id"].endswith("-default") and (common or config["implementation"] == "forloop")


def _stepper(
    config: dict[str, Any], weights: list[torch.nn.Parameter], **overrides: Any
) -> tuple[Any, Callable[[], Any]]:
    if not config["needs_closure"]:
        optimizer = optimizer_from(config, weights, **overrides)
        return optimizer, lambda: optimizer.step()
    optimizer = optimizer_from(config, weights, max_iter=2)

    def closure() -> torch.Tensor:
        optimizer.zero_grad()
        loss = torch.stack([weight.square().sum() for weight in weights]).sum()
        loss.backward()
        return loss.detach()

    return optimizer, lambda: optimizer.step(closure)


@pytest.mark.parametrize("config", from_optim_db(lambda config: True, _in_default_tier))
@scenario(export=False)
def three_steps(run: Run, config: dict[str, Any]) -> None:
    """Three steps go the way of the gradient, and foreach and fused end where the for-loop does."""
    start = [torch.randn(2, 3, device=run.device), torch.randn(4, 2, device=run.device)]
    weights, twins = ([torch.nn.Parameter(values.clone()) for values in start] for _ in range(2))
    optimizer, step = _stepper(config, weights)
    _, twin_step = _stepper(
        config, twins, **{flag: False for flag in ("foreach", "fused") if flag in config["options"]}
    )
    for weight, twin in zip(weights, twins, strict=True):
        gradient = weight.detach().sign() * (torch.rand_like(weight) + 1)  # away from zero, as is weight decay's
        weight.grad, twin.grad = (
            gradient.to_sparse() if "sparse" in config["requires"] else gradient.clone() for _ in range(2)
        )

    compiled_step = run.compile(step)
    for _ in range(3):
        compiled_step()
        twin_step()
        run.observe(optimizer=optimizer)
    outwards = sum(((weight - values) * values.sign()).sum() for weight, values in zip(weights, start, strict=True))
    assert outwards > 0 if config["options"].get("maximize") else outwards < 0
    if config["implementation"] != "forloop":
        torch.testing.assert_close(weights, twins, rtol=1e-4, atol=1e-5)
