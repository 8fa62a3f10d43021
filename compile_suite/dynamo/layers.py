"""Which of torch's layers a backend goes on to use, and which ATen operators those hand it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._dynamo.utils import compilation_time_metrics
from torch._functorch import aot_autograd

from compile_suite.eager.numpy_draws import traced_draw
from compile_suite.eager.passive import custom_name
from compile_suite.model import Evidence

_INDUCTOR_PHASE = "compile_fx_inner"


@contextlib.contextmanager
def noting_layers(evidence: Evidence) -> Iterator[None]:
    compile_graph = aot_autograd.aot_stage2_compile

    def note_and_compile(state: Any, captured: Any, *args: Any, **kwargs: Any) -> Any:
        _note_operators(evidence, captured.graph_module)
        return compile_graph(state, captured, *args, **kwargs)

    compilation_time_metrics.pop(_INDUCTOR_PHASE, None)
    with mock.patch.object(aot_autograd, "aot_stage2_compile", note_and_compile):
        try:
            yield
        finally:
            evidence.uses_inductor = has_used_inductor()


def has_used_inductor() -> bool:
    return _INDUCTOR_PHASE in compilation_time_metrics


class ForeignCalls:
    """Those in one of Dynamo's graphs that need more than a plain eager run to be checked."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        targets = [node.target for node in _nodes(graph)]
        self._custom_ops, self._draws = ({*map(name_of, targets)} - {""} for name_of in (custom_name, traced_draw))

    def note(self, evidence: Evidence) -> None:
        evidence.custom_ops = sorted({*evidence.custom_ops, *self._custom_ops})
        evidence.numpy_draws = sorted({*evidence.numpy_draws, *self._draws})


def _nodes(graph: torch.fx.GraphModule) -> Iterator[torch.fx.Node]:
    modules = (module for module in graph.modules() if isinstance(module, torch.fx.GraphModule))
    return (node for module in modules for node in module.graph.nodes)


def _note_operators(evidence: Evidence, joint: torch.fx.GraphModule) -> None:
    """An operator that the backend's own table decomposes has reached it too."""
    earlier = {*evidence.forward_ops}
    forward, backward = {*earlier}, {*evidence.backward_ops}
    for node in _nodes(joint):
        found = backward if node.meta.get("partitioner_tag") == "is_backward" else forward
        for operator in (node.target, node.meta.get("original_aten")):
            if isinstance(operator, torch._ops.OpOverload) and operator.namespace == "aten":
                found.add(str(operator))
    evidence.forward_ops, evidence.backward_ops = sorted(forward), sorted(backward)
    left = {str(node.target) for node in _nodes(joint)}
    evidence.decomposed_ops = sorted(({*evidence.decomposed_ops} | (forward - earlier)) - left)
