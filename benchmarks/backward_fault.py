"""A backend whose forward is right, and whose every gradient is 5% too large."""

from __future__ import annotations

from typing import Any

import torch
from torch._dynamo.backends.debugging import aot_eager, boxed_nop


def _scaling(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    run = boxed_nop(graph, inputs)

    def scaled(arguments: list[Any]) -> list[Any]:
        return [value * 1.05 if isinstance(value, torch.Tensor) else value for value in run(arguments)]

    scaled._boxed_call = True  # type: ignore[attr-defined]
    return scaled


def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    return aot_eager(graph, inputs, bw_compiler=_scaling)
