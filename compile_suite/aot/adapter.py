"""``backend="aot_eager"``, with its forward and backward graphs counted."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
import torch._functorch.config
from torch._dynamo.backends.debugging import aot_eager, boxed_nop

from compile_suite.dynamo.adapter import Backend, Dynamo
from compile_suite.standalone.compiler import AOT_SETTINGS


class Aot(Dynamo):
    name = "aot_eager"

    def backend_for(self, options: dict[str, Any]) -> Backend:
        def compiler(graph: torch.fx.GraphModule, inputs: list[Any], *, backward: bool) -> Any:
            self.count_graph(backward)
            return boxed_nop(graph, inputs)

        return functools.partial(
            aot_eager,
            fw_compiler=functools.partial(compiler, backward=False),
            bw_compiler=functools.partial(compiler, backward=True),
        )

    def count_graph(self, backward: bool) -> None:
        self.evidence.backward_graphs += backward
        self.evidence.forward_graphs += not backward

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with torch._functorch.config.patch(AOT_SETTINGS), super().watching():
            yield
