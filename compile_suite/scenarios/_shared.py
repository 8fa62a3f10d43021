"""Small pieces that several families use."""

from __future__ import annotations

from typing import Any

import torch

UPSTREAM = "https://github.com/pytorch/pytorch/issues/"


def assert_values(actual: torch.Tensor | None, expected: Any, rtol: float = 1e-5) -> None:
    """Hold a tensor of any layout and dtype against known values."""
    assert actual is not None
    values = actual.detach().to_dense().cpu().double()
    known = torch.as_tensor(expected).detach().cpu().double().expand_as(values)
    torch.testing.assert_close(values, known, rtol=rtol, atol=rtol / 10, equal_nan=True)


def parameter(
    values: Any, device: torch.device, grad: Any = None, dtype: torch.dtype = torch.float32
) -> torch.nn.Parameter:
    weight = torch.nn.Parameter(torch.tensor(values, dtype=dtype, device=device))
    if grad is not None:
        weight.grad = torch.tensor(grad, dtype=dtype, device=device)
    return weight


def optimizer_from(config: dict[str, Any], weights: list[Any], **overrides: Any) -> Any:
    """Build one of ``optimizer_configs()``."""

    def built(value: Any) -> Any:
        if isinstance(value, dict):
            return torch.tensor(value["tensor"], device=weights[0].device if options.get("capturable") else "cpu")
        return tuple(map(built, value)) if isinstance(value, tuple) else value

    options = {**config["options"], **overrides}
    return getattr(torch.optim, config["optimizer"])(weights, **{name: built(value) for name, value in options.items()})
