"""Runs a region under ``torch.compile``, and records what really ran in a graph."""

from __future__ import annotations

import contextlib
import functools
import gc
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import convert_frame, guards
from torch._dynamo import utils as dynamo_utils
from torch._dynamo.output_graph import OutputGraph

from compile_suite.dynamo import breaks
from compile_suite.dynamo.layers import ForeignCalls, noting_layers
from compile_suite.eager.base import Adapter
from compile_suite.model import Evidence
from compile_suite.model.mode import Setup
from compile_suite.standalone.compiler import compiler_settings
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import innermost, one_backend, settings_for

Backend = Callable[..., Callable[..., Any]]


class Dynamo(Adapter):
    """``backend="eager"``, or any given backend. Torch is handed the backend itself, and no wrapper of ours."""

    def __init__(self, setup: Setup, backend: Backend | str | None = None, aligns_draws: bool = True) -> None:
        super().__init__(setup)
        self._backend, self._aligns_draws = backend or eager, aligns_draws
        self._graphs, self._executed, self._told = itertools.count(), dict[int, None](), set[object]()

    def is_under_test(self, backend: Any) -> bool:
        """Torch compiles graphs of its own too, as for ``torch.cond``, and those prove nothing."""
        return getattr(backend, "compiler_fn", None) is self._backend

    def choosing_backend(self) -> contextlib.AbstractContextManager[Any]:
        return one_backend()

    def compiling(self, inputs: list[Any]) -> contextlib.AbstractContextManager[Any]:
        """Around the backend's work on one graph."""
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        torch._dynamo.reset()
        dynamo_utils.clear_compilation_metrics()
        dynamo_utils.set_compilation_metrics_limit(10_000)
        dynamo_utils.reset_graph_break_dup_checker()
        with (
            compiler_settings(self._aligns_draws),
            noting_layers(self.evidence),
            # This only feeds a latency metric, and flushes 32 MiB of CPU cache for each frame.
            mock.patch.object(guards, "profile_guard_manager", lambda *_: 0.0, create=True),
            self.noting(),
        ):
            yield

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        """The part of ``watching`` that changes no setting."""
        exceeds_limit, call_backend = convert_frame.exceeds_recompile_limit, OutputGraph.call_user_compiler

        def count_graphs(output: OutputGraph, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            (foreign := ForeignCalls(graph)).note(self.evidence)
            self.evidence.reached_backend |= (is_tested := self.is_under_test(innermost(output.compiler_fn)))
            with self.compiling(inputs):
                compiled = call_backend(output, graph, inputs)
            return self._counting(compiled, foreign) if is_tested else compiled

        def note_limit(*args: Any, **kwargs: Any) -> Any:
            answer = exceeds_limit(*args, **kwargs)
            self.evidence.recompile_limit_hit |= answer[0]
            return answer

        with (
            mock.patch.object(OutputGraph, "call_user_compiler", count_graphs),
            breaks.collecting(self.evidence.breaks),
            mock.patch.object(convert_frame, "exceeds_recompile_limit", note_limit),
        ):
            try:
                yield
            finally:
                self._settle()

    def news(self) -> tuple[Evidence, tuple[int, ...]]:
        self._settle()
        news, executed = replace(self.evidence, breaks=[*self.evidence.breaks]), (*self._executed,)
        self.evidence.recompile_limit_hit, self.evidence.custom_ops, self.evidence.numpy_draws = False, [], []
        for collected in (self.evidence.breaks, self.operators.outermost, self._executed):
            collected.clear()
        return news, executed

    def _settle(self) -> None:
        fresh = [it for it in dynamo_utils.get_compilation_metrics() if it.start_time_us not in self._told]
        self._told.update(it.start_time_us for it in fresh)
        self.evidence.escaped_ops, self.evidence.recompiles = sorted(self.operators.outermost), [*_reasons(fresh)]

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        function, settings, refused = settings_for(function, keywords, self._backend, self.setup.compiler.option_values)
        self.traits.refused_settings.update(refused)
        return super().compile(function, {**settings, "backend": self._backend})

    def call(self, call: Call) -> tuple[Any, Any]:
        compile_frame = convert_frame._compile

        def compile_unrecorded(*args: Any, **kwargs: Any) -> Any:
            return self._unrecorded(compile_frame, *args, **kwargs)

        with (
            garbage_kept(),
            self.choosing_backend(),
            self.operators.recording(),
            mock.patch.object(convert_frame, "_compile", compile_unrecorded),
        ):
            return super().call(call)

    def _unrecorded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.operators.pause()
        try:
            return function(*args, **kwargs)
        finally:
            self.operators.resume()

    def _run_graph(self, compiled: Callable[..., Any], *args: Any) -> Any:
        return self._unrecorded(compiled, *args)

    def _counting(self, compiled: Callable[..., Any], foreign: ForeignCalls) -> Callable[..., Any]:
        number, executed = next(self._graphs), False

        def run_graph(*args: Any) -> Any:
            nonlocal executed
            self.evidence.graphs += not executed
            executed, self._executed[number] = True, None
            foreign.note(self.evidence)
            return self._run_graph(compiled, *args)

        return in_place_of(compiled, run_graph)


def in_place_of(compiled: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    """Torch looks for attributes on what a backend returns. But by one of them, 2.9 would call past the wrapper."""
    vars(functools.update_wrapper(wrapper, compiled, assigned=())).pop("_torchdynamo_orig_callable", None)
    return wrapper


def eager(graph: torch.fx.GraphModule, inputs: list[Any], **_: Any) -> Callable[..., Any]:
    """Torch's backend of that name, as an object that torch's own compiles do not use."""
    return torch._dynamo.lookup_backend("eager")(graph, inputs)


@contextlib.contextmanager
def garbage_kept() -> Iterator[None]:
    """A failed trace can leave dispatcher state in a cycle, and no outcome may depend on when it is collected."""
    with contextlib.ExitStack() as restore:
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        yield


def _reasons(compilations: list[Any]) -> Iterator[str]:
    """Why each that was a recompile was needed."""
    for metrics in compilations:
        if metrics.recompile_reason and not metrics.fail_type and metrics.is_forward is not False:
            reason = re.sub(r"^\d+/\d+: ", "", metrics.recompile_reason.splitlines()[0]).partition("  #")[0]
            yield f"{breaks.original_name(metrics.co_name or '?')}: {reason.strip()}"
