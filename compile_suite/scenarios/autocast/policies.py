"""Which dtype autocast gives each class of operator."""

from __future__ import annotations

import warnings

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios._variants import needing
from compile_suite.scenarios.autocast._setup import FINE, probe

pytestmark = pytest.mark.compile_requires("autocast")
LOW = [needing("bfloat16", "bfloat16"), needing("float16", "float16")]

LOWERED = {
    "addmm": lambda left, right: torch.addmm(right * 0, left, right),
    "bmm": lambda left, right: torch.bmm(left[None], right[None]),
    "conv1d": lambda left, right: torch.nn.functional.conv1d(left[None], right[..., None]),
    "linear": lambda left, right: torch.nn.functional.linear(left, right),
    "mm": lambda left, right: torch.mm(left, right),
}
RAISED = {
    "l1_loss": (lambda values: torch.nn.functional.l1_loss(values, values * 2), 2.5),
    "mse_loss": (lambda values: torch.nn.functional.mse_loss(values, values * 2), 7.5),
    "prod": (lambda values: torch.prod(values), 24),
}


@pytest.mark.parametrize("dtype", LOW)
@pytest.mark.parametrize("operator", list(LOWERED))
@scenario(fake=True)
def lower_precision(run: Run, operator: str, dtype: str) -> None:
    """Products and convolutions of float32 inputs run in the autocast dtype."""
    kind, low, apply = run.device.type, getattr(torch, dtype), LOWERED[operator]

    @run.compile(fullgraph=True)
    def lowered(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=low):
            return apply(left, right)

    result = lowered(*probe(run.device))
    assert result.dtype == low
    assert_values(result, 1)


@pytest.mark.parametrize("operator", list(RAISED))
@scenario(requires="bfloat16", fake=True)
def float32(run: Run, operator: str) -> None:
    """Losses and products of low-precision inputs run in float32."""
    kind, (apply, expected) = run.device.type, RAISED[operator]

    @run.compile(fullgraph=True)
    def raised(values: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.bfloat16):
            return apply(values)

    result = raised(torch.tensor([1, 2, 3, 4], dtype=torch.bfloat16, device=run.device))
    assert result.dtype == torch.float32
    assert_values(result, expected)


@pytest.mark.parametrize("operator", ["cat", "stack"])
@scenario(requires="bfloat16", fake=True)
def promote(run: Run, operator: str) -> None:
    """Joining inputs of mixed precision gives the widest of them."""
    kind, join = run.device.type, getattr(torch, operator)

    @run.compile(fullgraph=True)
    def joined(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.bfloat16):
            return join([left @ right, left])

    result = joined(*probe(run.device))
    assert result.dtype == torch.float32
    assert_values(result.reshape(2, 4), [[1], [FINE]])


@scenario(requires=["bfloat16", "float64"])
def float64_is_left_alone(run: Run) -> None:
    """Autocast never lowers float64."""
    product = run.compile(lambda left, right: left.double() @ right.double())
    with torch.autocast(run.device.type, dtype=torch.bfloat16):
        result = product(*probe(run.device))
    assert result.dtype == torch.float64
    assert_values(result, FINE)


@scenario
def default_dtype(run: Run) -> None:
    """Without a dtype, autocast uses the device's default: bfloat16 on CPU, and float16 on CUDA."""
    kind = run.device.type

    @run.compile
    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind):
            return left @ right

    documented = {"cpu": torch.bfloat16, "cuda": torch.float16}.get(kind, torch.get_autocast_dtype(kind))
    assert product(*probe(run.device)).dtype == documented


@pytest.mark.parametrize("enabled", [True, False], ids=["enabled", "disabled"])
@pytest.mark.parametrize("dtype", [*LOW, "float32"])
@scenario
def float32_as_the_autocast_dtype(run: Run, dtype: str, enabled: bool) -> None:
    """Where a device autocasts to float32, `mm` of any input gives float32. Elsewhere torch warns and disables it."""
    kind, given = run.device.type, getattr(torch, dtype)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        with torch.autocast(kind, dtype=torch.float32):
            supported = torch.is_autocast_enabled(kind)
    assert supported != any("Disabling autocast" in str(warning.message) for warning in warned)

    @run.compile
    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.float32, enabled=enabled):
            return torch.mm(left, right)

    matrix = torch.tensor([[1, 2], [3, 4]], dtype=given).to(run.device)
    result = product(matrix, matrix)
    assert result.dtype == (torch.float32 if supported and enabled else given)
    assert_values(result.cpu(), [[7, 10], [15, 22]])
