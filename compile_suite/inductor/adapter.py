"""The default backend, with random numbers aligned and code generation never skipped."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor import config, ir
from torch._inductor.graph import GraphLowering

from compile_suite.aot.adapter import Aot
from compile_suite.dynamo.adapter import Backend
from compile_suite.inductor import binaries
from compile_suite.standalone.compiler import INDUCTOR_SETTINGS


class Inductor(Aot):
    name = "inductor"

    def __init__(self, cache: Path) -> None:
        super().__init__()
        self._cache = cache

    def backend_for(self, options: dict[str, Any]) -> Backend:
        return torch._TorchCompileInductorWrapper(options.get("mode"), options.get("options"), options.get("dynamic"))

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        compile_to_module = GraphLowering.compile_to_module

        def note_graph(graph: GraphLowering) -> Any:
            self.count_graph(graph.is_backward)
            left = {_aten_name(node) for node in graph.operations if isinstance(node, ir.ExternKernel)}
            self.evidence.extern_ops = sorted({*self.evidence.extern_ops, *left} - {""})
            return compile_to_module(graph)

        with (
            config.patch(INDUCTOR_SETTINGS),
            binaries.reusing(self._cache),
            mock.patch.object(GraphLowering, "compile_to_module", note_graph),
            super().watching(),
        ):
            yield


def _aten_name(node: ir.ExternKernel) -> str:
    if isinstance(node.op_overload, torch._ops.OpOverload):
        return node.op_overload.name().partition(".")[0]
    kernel = node.python_kernel_name or ""
    return kernel.replace("extern_kernels.", "aten::") if kernel.startswith("extern_kernels.") else ""
