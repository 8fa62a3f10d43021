"""Runs a region under ``torch.compile``, and records what really ran in a graph."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch._dynamo import convert_frame, guards
from torch._dynamo import utils as dynamo_utils

from compile_suite.dynamo import breaks
from compile_suite.eager.operators import OperatorLog
from compile_suite.model import Evidence, Refusal
from compile_suite.standalone.run import Call

Backend = Callable[..., Callable[..., Any]]


class Dynamo:
    """``backend="eager"``, or any given backend. Subclasses override ``backend_for``."""

    name = "eager"

    def __init__(self, backend: Backend | None = None) -> None:
        self.evidence = Evidence()
        self.operators = OperatorLog()
        self._backend = backend
        self._counted: dict[str, Backend] = {}

    def backend_for(self, options: dict[str, Any]) -> Backend:
        """The backend that ``torch.compile(**options)`` would use in this mode."""
        if self._backend is None:
            return torch._dynamo.lookup_backend("eager")
        backend = self._backend
        settings = {name: options[name] for name in ("mode", "options") if options.get(name)}
        try:
            inspect.signature(backend).bind(None, None, **settings)
        except (TypeError, ValueError):  # Inductor's settings mean nothing to this backend
            return backend
        return lambda graph, inputs: backend(graph, inputs, **settings)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        exceeds_limit = convert_frame.exceeds_recompile_limit

        def note_limit(*args: Any, **kwargs: Any) -> Any:
            answer = exceeds_limit(*args, **kwargs)
            self.evidence.recompile_limit_hit |= answer[0]
            return answer

        torch._dynamo.reset()
        dynamo_utils.clear_compilation_metrics()
        dynamo_utils.set_compilation_metrics_limit(10_000)
        dynamo_utils.reset_graph_break_dup_checker()
        with (
            breaks.collecting(self.evidence.breaks),
            mock.patch.object(convert_frame, "exceeds_recompile_limit", note_limit),
            # This only feeds a latency metric, and flushes 32 MiB of CPU cache for each frame.
            mock.patch.object(guards, "profile_guard_manager", lambda *_: 0.0, create=True),
        ):
            try:
                yield
            finally:
                self.evidence.escaped_ops = sorted(self.operators.outermost)
                self.evidence.recompiles = list(_recompile_reasons())

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        # Dynamo guards on the backend's identity, so equal settings must share one backend.
        settings = repr([options.get(name) for name in ("mode", "options", "dynamic")])
        if settings not in self._counted:
            self._counted[settings] = self._counting(self.backend_for(options))
        return torch.compile(function, backend=self._counted[settings], **options)

    def call(self, call: Call) -> tuple[Any, Any]:
        compile_frame = convert_frame._compile

        def compile_unrecorded(*args: Any, **kwargs: Any) -> Any:
            return self._unrecorded(compile_frame, *args, **kwargs)

        with (
            _garbage_kept(),
            self.operators.recording(),
            mock.patch.object(convert_frame, "_compile", compile_unrecorded),
        ):
            result = call.make()
        return result, result

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor

    def _unrecorded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.operators.pause()
        try:
            return function(*args, **kwargs)
        finally:
            self.operators.resume()

    def _counting(self, backend: Backend) -> Backend:
        def counting_backend(graph: torch.fx.GraphModule, inputs: list[Any], **_: Any) -> Callable[..., Any]:
            compiled = backend(graph, inputs)
            executed = False

            def run_graph(*args: Any) -> Any:
                nonlocal executed
                self.evidence.graphs += not executed
                executed = True
                return self._unrecorded(compiled, *args)

            return run_graph if callable(compiled) else compiled  # Dynamo words the complaint

        counting_backend.__name__ = getattr(self._backend, "__name__", self.name)
        return counting_backend


def load_backend(name: str) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        backend = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise Refusal(f"cannot load the backend {name}: {type(error).__name__}: {error}") from None
    if not callable(backend):
        raise Refusal(f"the backend {name} is a {type(backend).__name__}, not a callable")
    return backend


@contextlib.contextmanager
def _garbage_kept() -> Iterator[None]:
    """A failed trace can leave dispatcher state in a cycle, and no outcome may depend on when it is collected."""
    with contextlib.ExitStack() as restore:
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        yield


def _recompile_reasons() -> Iterator[str]:
    for metrics in dynamo_utils.get_compilation_metrics():
        if metrics.recompile_reason and not metrics.fail_type and metrics.is_forward is not False:
            reason = re.sub(r"^\d+/\d+: ", "", metrics.recompile_reason.splitlines()[0]).partition("  #")[0]
            yield f"{breaks.original_name(metrics.co_name or '?')}: {reason.strip()}"
