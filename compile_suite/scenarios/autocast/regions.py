"""Entering, leaving and nesting autocast."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios.autocast._setup import FINE, probe

pytestmark = pytest.mark.compile_requires("autocast", "bfloat16")
BOLTZ = "https://github.com/jwohlwend/boltz/issues/662"


@scenario(links=BOLTZ, ops="mm")
def disabling_another_device_does_nothing(run: Run) -> None:
    """Inside CPU autocast, `autocast("cuda", enabled=False)` does not turn it off; nor the other way round."""
    kind = run.device.type
    other = "cuda" if kind == "cpu" else "cpu"

    @run.compile
    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, dtype=torch.bfloat16), torch.autocast(other, enabled=False):
            return torch.mm(left, right)

    result = product(*probe(run.device))
    assert result.dtype == torch.bfloat16
    assert_values(result, 1)


@pytest.mark.parametrize("form", ["named", "from_tensor"])
@scenario(links=BOLTZ, ops="mm")
def disabling_its_own_device(run: Run, form: str) -> None:
    """`enabled=False` for the tensor's own device, named or read from the tensor, restores float32."""
    kind = run.device.type

    @run.compile
    def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind if form == "named" else left.device.type, enabled=False):
            return torch.mm(left, right)

    with torch.autocast(kind, dtype=torch.bfloat16):
        result = product(*probe(run.device))
    assert result.dtype == torch.float32
    assert_values(result, FINE)


@scenario(requires="float16")
def nesting_and_reentry(run: Run) -> None:
    """The innermost region decides, and leaving it restores the one around it."""
    kind = run.device.type

    @run.compile
    def products(left: torch.Tensor, right: torch.Tensor) -> list[torch.Tensor]:
        with torch.autocast(kind, dtype=torch.bfloat16):
            results = [left @ right]
            with torch.autocast(kind, enabled=False):
                results.append((left * 2) @ right)
                with torch.autocast(kind, dtype=torch.float16):
                    results.append((left * 4) @ right)
            results.append((left * 8) @ right)
        return [*results, (left * 16) @ right]

    results = products(*probe(run.device))
    assert [r.dtype for r in results] == [torch.bfloat16, torch.float32, torch.float16, torch.bfloat16, torch.float32]
    assert_values(torch.stack([result[0, 0].float() for result in results]), [1, 2 * FINE, 4, 8, 16 * FINE])


@scenario(requires="float16")
def entered_outside(run: Run) -> None:
    """One compiled function follows the autocast state of each of its callers."""
    product = run.compile(lambda left, right: left @ right)
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.float32):
        with torch.autocast(run.device.type, dtype=dtype) if dtype != torch.float32 else torch.no_grad():
            result = product(*probe(run.device))
        assert result.dtype == dtype
        assert_values(result, FINE if dtype == torch.float32 else 1)


@scenario
def as_a_decorator(run: Run) -> None:
    """As a decorator, autocast covers the function and nothing after it."""

    @torch.autocast(run.device.type, dtype=torch.bfloat16)
    def lowered(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left @ right

    inside, after = run.compile(lambda left, right: (lowered(left, right), left @ right))(*probe(run.device))
    assert_values(inside, 1)
    assert_values(after, FINE)


@scenario
def across_a_graph_break(run: Run) -> None:
    """A region stays on after a graph break inside it, and is off after its end."""
    kind = run.device.type

    @torch.compiler.disable
    def uncompiled(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return left @ right

    @run.compile
    def products(left: torch.Tensor, right: torch.Tensor) -> list[torch.Tensor]:
        with torch.autocast(kind, dtype=torch.bfloat16):
            results = [left @ right, uncompiled(left, right), right @ left]
        return [*results, left @ right]

    results = products(*probe(run.device))
    assert [result.dtype for result in results] == [torch.bfloat16] * 3 + [torch.float32]
    assert_values(torch.stack([result[0, 0].float() for result in results]), [1, 1, 1, FINE])


@scenario(export=False)
def left_by_an_error(run: Run) -> None:
    """An error that leaves the region also turns it off."""
    kind = run.device.type

    @run.compile
    def checked(left: torch.Tensor, right: torch.Tensor) -> None:
        with torch.autocast(kind, dtype=torch.bfloat16):
            if (left @ right).sum() == 4:
                raise ValueError("precision was lost")

    with run.raises(ValueError, match="precision was lost"):
        checked(*probe(run.device))
    assert not torch.is_autocast_enabled(kind)


@scenario
def invalid_device(run: Run) -> None:
    """A device type that does not exist is refused."""

    @run.compile
    def doubled(values: torch.Tensor) -> torch.Tensor:
        with torch.autocast("nonesuch"):
            return values * 2

    with run.raises(RuntimeError, match="nonesuch"):
        doubled(torch.ones(2, device=run.device))
