"""Autocast inside an exported program."""

from __future__ import annotations

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios.autocast._setup import FINE, probe
from compile_suite.scenarios.export._setup import EXPORTING


@scenario(modes=EXPORTING, requires=["autocast", "bfloat16"])
def region_with_a_dynamic_batch(run: Run) -> None:
    """An autocast block casts for every batch size, and the block that turns it off inside does not."""

    @run.compile(dynamic_shapes=({0: torch.export.Dim("batch", min=1, max=8)}, None))
    def products(left: torch.Tensor, right: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        with torch.autocast(run.device.type, dtype=torch.bfloat16):
            coarse = left @ right
            with torch.autocast(run.device.type, enabled=False):
                return coarse, left @ right

    left, right = probe(run.device)
    for batch in (3, 1, 8):
        coarse, fine = products(left[:1].repeat(batch, 1), right)
        assert (coarse.dtype, fine.dtype) == (torch.bfloat16, torch.float32)
        assert_values(coarse, 1)
        assert_values(fine, FINE)


@scenario(modes=EXPORTING, requires=["autocast", "bfloat16"])
def weights_are_cast(run: Run) -> None:
    """A module's float32 weights are cast inside the block, and stay float32."""
    layer = torch.nn.Linear(2, 2, bias=False, device=run.device)
    torch.nn.init.constant_(layer.weight, FINE)
    project = run.compile(torch.autocast(run.device.type, dtype=torch.bfloat16)(lambda values: layer(values)))
    for value in (1.0, 2.0):
        result = project(torch.full((2, 2), value, device=run.device))
        assert (result.dtype, layer.weight.dtype) == (torch.bfloat16, torch.float32)
        assert_values(result, 2 * value)
