"""Which of the user's lines each kernel comes from."""

from __future__ import annotations

import collections
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._functorch import config as aot_config
from torch._inductor import config, ir
from torch._inductor.codegen.cpp import CppScheduling
from torch._inductor.codegen.triton import TritonScheduling
from torch._inductor.graph import GraphLowering

from compile_suite.dynamo.lines import lines_in
from compile_suite.inductor.adapter import aten_name
from compile_suite.model.shrunk import Line

Work = dict[str, collections.Counter[Line]]

_LEAST_SHARE = 0.1  # of the work of a kernel's first line


def family_of(kernel: str) -> str:
    """Without its numbers, so that the layers of a model count as one."""
    return re.sub(r"^graph_\d+_|(?<!::)_\d+$", "", kernel)


def labelled(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any) -> Any:
        with torch._C._profiler._RecordFunctionFast(label):
            return function(*args)

    return run


class KernelLines:
    """A kernel fuses many lines. Each operator of a line counts with the bytes that its loop reads and writes."""

    def __init__(self) -> None:
        self.generated: Work = collections.defaultdict(collections.Counter)
        self._external: Work = collections.defaultdict(collections.Counter)
        self._traced: Work = collections.defaultdict(collections.Counter)

    def of(self, kernel: str) -> list[Line]:
        work = self.generated.get(kernel) or (self._external or self._traced).get(kernel) or collections.Counter()
        return [line for line, size in work.most_common() if size >= _LEAST_SHARE * max(work.values())]

    def note_operators(self, graph: torch.fx.GraphModule) -> None:
        """Of another backend, only Dynamo's graph is known."""
        for node in graph.graph.nodes:
            if node.op.startswith("call_"):
                self._traced[f"aten::{getattr(node.target, '__name__', node.target)}"].update(lines_in(node)[:1])

    @contextlib.contextmanager
    def collecting(self, is_package: bool) -> Iterator[None]:
        """Around compiles, whose kernels then show in a profile. A graph from the cache would tell nothing."""
        codegen, compile_to_module = GraphLowering.codegen, GraphLowering.compile_to_module

        def note_external(graph: GraphLowering) -> Any:
            code = codegen(graph)
            for node in graph.scheduler.nodes:
                if isinstance(kernel := getattr(node, "node", None), ir.ExternKernel):
                    _count(self._external[aten_name(kernel)], [node])
            return code

        def label_kernels(graph: GraphLowering) -> Any:
            """Inductor's own labels would have every C++ kernel built anew. Those of Triton have theirs anyway."""
            names = vars(module := compile_to_module(graph))
            names.update({name: labelled(name, it) for name, it in names.items() if name.startswith("cpp_")})
            return module

        with (
            config.patch({"fx_graph_cache": False, "cpp.enable_kernel_profile": is_package}),
            aot_config.patch(enable_autograd_cache=False),
            mock.patch.object(GraphLowering, "codegen", note_external),
            mock.patch.object(GraphLowering, "compile_to_module", label_kernels),
            self._noting_kernels(CppScheduling),
            self._noting_kernels(TritonScheduling),
        ):
            yield

    def _noting_kernels(self, scheduling: Any) -> contextlib.AbstractContextManager[Any]:
        define = scheduling.define_kernel

        def define_and_note(owner: Any, source: str, nodes: Any, *args: Any, **kwargs: Any) -> str:
            name = define(owner, source, nodes, *args, **kwargs)
            _count(self.generated[family_of(name)], nodes)
            return name

        return mock.patch.object(scheduling, "define_kernel", define_and_note)


def _name_of(target: Any) -> str:
    return target.name().partition(".")[0] if isinstance(target, torch._ops.OpOverload) else ""


def _count(work: collections.Counter[Line], scheduled: Iterable[Any]) -> None:
    """A schedule for Triton also holds markers, which have no nodes."""
    for node in (node for fused in scheduled if hasattr(fused, "get_nodes") for node in fused.get_nodes()):
        size, origins = node.get_read_write_buffers_sizes(), node.node.get_origins()
        if isinstance(node.node, ir.ExternKernel):  # its origins include what made its inputs
            origins = [it for it in origins if _name_of(it.target) == aten_name(node.node)]
        for origin in sorted(origins, key=str):
            if not getattr(origin.target, "is_view", False):
                work.update(dict.fromkeys(lines_in(origin)[:1], size))
