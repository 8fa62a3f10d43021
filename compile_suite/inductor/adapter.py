"""The default backend, with the graphs that it builds or finds in its cache counted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor import ir
from torch._inductor.codecache import FxGraphCache
from torch._inductor.graph import GraphLowering

from compile_suite.aot.adapter import count_graph
from compile_suite.dynamo.adapter import Dynamo
from compile_suite.eager.passive import always_draws
from compile_suite.inductor import binaries
from compile_suite.model.mode import Setup
from compile_suite.standalone.settings import is_inductor


class Inductor(Dynamo):
    def __init__(self, setup: Setup, aligns_draws: bool = True) -> None:
        super().__init__(setup, "inductor", aligns_draws)
        self._backward_is_lazy = False

    def is_under_test(self, backend: Any) -> bool:
        return is_inductor(backend)

    def compiling(self, inputs: list[Any]) -> contextlib.AbstractContextManager[Any]:
        static = not any(isinstance(value, torch.SymInt) for value in inputs)
        return mock.patch.object(self, "_backward_is_lazy", static)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        compile_to_module, load = GraphLowering.compile_to_module, FxGraphCache.cache_hit_post_compile

        def note_graph(graph: GraphLowering) -> Any:
            count_graph(self.evidence, graph.is_backward)
            left = {aten_name(node) for node in graph.operations if isinstance(node, ir.ExternKernel)}
            self.evidence.extern_ops = sorted({*self.evidence.extern_ops, *left} - {""})
            modules = [module for module in graph.module.modules() if isinstance(module, torch.fx.GraphModule)]
            self.traits.draws |= any(_draws(node) for module in modules for node in module.graph.nodes)
            return compile_to_module(graph)

        def note_hit(*args: Any, **kwargs: Any) -> Any:
            graph, information = load(*args, **kwargs)
            if graph is not None:
                self._count_hit(graph)
            return graph, information

        with (
            binaries.reusing(self.setup.cache),
            mock.patch.object(GraphLowering, "compile_to_module", note_graph),
            mock.patch.object(FxGraphCache, "cache_hit_post_compile", staticmethod(note_hit)),
            super().watching(),
        ):
            yield

    def _count_hit(self, graph: Any) -> None:
        """Count a cached graph when it would have been built. All else about it was noted when this run built it."""
        self.traits.cache_hits += 1
        backward, run = bool(graph.fx_kwargs.get("is_backward")), graph.current_callable
        if not (backward and self._backward_is_lazy):
            count_graph(self.evidence, backward)
            return
        counted = False

        def count_and_run(*args: Any) -> Any:
            nonlocal counted
            self.evidence.backward_graphs += not counted
            counted = True
            return run(*args)

        graph.current_callable = count_and_run


class AsWritten(Inductor):
    """The program's own calls of ``torch.compile``, each with its own backend and settings, and no other."""

    def is_under_test(self, backend: Any) -> bool:
        return True

    def choosing_backend(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        return function


def _draws(node: torch.fx.Node) -> bool:
    """Under activation checkpointing, a random operator is an argument of the one that saves its state."""
    return any(map(always_draws, (node.target, *node.args)))


def aten_name(node: ir.ExternKernel) -> str:
    if isinstance(node.op_overload, torch._ops.OpOverload):
        return node.op_overload.name().partition(".")[0]
    kernel = node.python_kernel_name or ""
    return kernel.replace("extern_kernels.", "aten::") if kernel.startswith("extern_kernels.") else ""
