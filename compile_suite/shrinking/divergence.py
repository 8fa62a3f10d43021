"""Two adapters that sum up each tensor of the failing call: as Python computes it, and as the graphs do."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx import GraphModule, Interpreter, Node
from torch.fx._pytree import tree_flatten_spec
from torch.overrides import TorchFunctionMode

from compile_suite.eager.adapter import Eager
from compile_suite.eager.tensors import has_values, is_traced, materialized, unobserved
from compile_suite.model.mode import Setup
from compile_suite.shrinking.capture import watching_call
from compile_suite.shrinking.places import lines_of
from compile_suite.shrinking.tracing import Tracing
from compile_suite.shrinking.values import tensors_in
from compile_suite.shrinking.watches import Computed, Digest, Watch
from compile_suite.standalone.run import Call


class DigestingEager(Eager):
    def __init__(self, setup: Setup, watch: Watch) -> None:
        super().__init__(
            setup,
        )
        self._watch = watch

    def call(self, call: Call) -> tuple[Any, Any]:
        digesting = _Digesting(self._watch) if call.number == self._watch.call else contextlib.nullcontext()
        for digest in _digests((call.args, call.kwargs)) if call.number == self._watch.call else ():
            self._watch.write(Computed(digest))
        with watching_call(self._watch, call), digesting:
            return super().call(call)


class _Digesting(TorchFunctionMode):
    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        made = args[:1] if result is None else result
        for digest in _digests((made, args) if tensors_in(made) else ()):  # no mode sees from_numpy make its result
            self._watch.write(Computed(digest))
        return result


class DigestingGraphs(Tracing):
    def __init__(self, setup: Setup, watch: Watch) -> None:
        super().__init__(setup)
        self._watch, self._number = watch, 0

    def call(self, call: Call) -> tuple[Any, Any]:
        self._number = call.number
        with watching_call(self._watch, call):
            return super().call(call)

    def runner_of(self, graph: GraphModule) -> Callable[..., Any]:
        forward = graph.forward

        def run(*args: Any, **kwargs: Any) -> Any:
            if self._number != self._watch.call:
                return forward(*args, **kwargs)
            stepping, spec = _Stepping(graph, self._watch), getattr(graph, "_in_spec", None)  # export's has one
            inputs = tree_flatten_spec((args, kwargs), spec) if spec else args
            return stepping.run(*inputs, enable_io_processing=False)

        return run


class _Stepping(Interpreter):
    """Dynamo may spell a line with other operators than eager ran, so only the values that leave a line count."""

    def __init__(self, graph: GraphModule, watch: Watch) -> None:
        super().__init__(graph)
        self._watch, self.extra_traceback = watch, False

    def run_node(self, node: Node) -> Any:
        args, _ = self.fetch_args_kwargs_from_env(node)
        result, stack = super().run_node(node), lines_of(node)
        is_numpy = type(node.target).__name__.startswith("numpy_")  # eager has an array there
        leaves = any(it.op == "output" or lines_of(it)[:1] != stack[:1] for it in (*node.users, node.next))
        if node.op.startswith("call_") and stack and leaves and not is_numpy:
            for digest in _digests(args[:1] if result is None else result):
                self._watch.write(Computed(digest, stack))
        return result


def _digests(value: object) -> Iterator[Digest]:
    for tensor in tensors_in(value):
        if not is_traced(tensor) and has_values(tensor) and tensor.layout == torch.strided and not tensor.is_nested:
            with unobserved():
                numbers = materialized(tensor).cpu().flatten()
                numbers = (torch.view_as_real(numbers) if numbers.is_complex() else numbers).double().flatten()
                finite = numbers[numbers.isfinite()]
                weights = torch.linspace(1, 2, len(finite), dtype=torch.float64, device="cpu")  # so that order counts
                form = tuple(tensor.shape), str(tensor.dtype), len(finite)
                digest = Digest(form, float(finite @ weights), float(finite.abs().sum()))
            yield digest
