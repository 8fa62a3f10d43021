"""``backend="aot_eager"``, with its forward and backward graphs counted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends import debugging

from compile_suite.dynamo.adapter import Dynamo
from compile_suite.model import Evidence
from compile_suite.model.mode import Setup


class Aot(Dynamo):
    def __init__(self, setup: Setup) -> None:
        def compiler(graph: torch.fx.GraphModule, inputs: list[Any], *, backward: bool) -> Any:
            count_graph(self.evidence, backward)
            return debugging.boxed_nop(graph, inputs)

        def aot_eager(graph: torch.fx.GraphModule, inputs: list[Any], **_: Any) -> Callable[..., Any]:
            forward, backward = (functools.partial(compiler, backward=flag) for flag in (False, True))
            return debugging.aot_eager(graph, inputs, fw_compiler=forward, bw_compiler=backward)

        super().__init__(setup, aot_eager)


def count_graph(evidence: Evidence, backward: bool) -> None:
    evidence.backward_graphs += backward
    evidence.forward_graphs += not backward
