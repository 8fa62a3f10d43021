"""Finds and runs the user's backend."""

from __future__ import annotations

import contextlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch._dynamo
from torch._functorch._aot_autograd import runtime_wrappers
from torch.autograd.function import BackwardCFunction

from compile_suite.dynamo.adapter import Dynamo
from compile_suite.dynamo.layers import has_used_inductor
from compile_suite.model import Refusal, delegation
from compile_suite.model.delegation import note_delegation
from compile_suite.model.errors import unknown
from compile_suite.model.mode import Setup
from compile_suite.modes import MODES, OWN


class UsersBackend(Dynamo):
    """Its graphs run under the profiler too, which shows what it leaves to eager."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, _load_backend(setup.compiler.backend, setup.compiler.options))
        self._declared: set[str] = set()
        self._ran_a_backward = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        compiling = runtime_wrappers.track_graph_compiling
        ways_in = [name for name in ("apply", "apply_boxed") if name in vars(BackwardCFunction)]

        @contextlib.contextmanager
        def compiling_unrecorded(*args: Any) -> Iterator[None]:
            """A backward is compiled when it is first run."""
            with contextlib.ExitStack() as stack:
                self.operators.pause()
                stack.callback(self.operators.resume)
                stack.enter_context(compiling(*args))
                yield

        with (
            mock.patch.object(delegation, "DECLARED", [self._declared]),
            mock.patch.object(runtime_wrappers, "track_graph_compiling", compiling_unrecorded),
            mock.patch.multiple(BackwardCFunction, **{name: self._watched_backward(name) for name in ways_in}),
            super().watching(),
        ):
            yield

    def _watched_backward(self, name: str) -> Any:
        apply = getattr(BackwardCFunction, name)

        def watched(node: Any, *args: Any) -> Any:
            if node._forward_cls.__name__ != "CompiledFunction":
                return apply(node, *args)
            self._ran_a_backward = True
            return self._run_graph(apply, node, *args)

        return watched

    def _run_graph(self, compiled: Callable[..., Any], *args: Any) -> Any:
        with self.operators.in_graph():
            return compiled(*args)

    def _settle(self) -> None:
        super()._settle()
        evidence, in_graphs = self.evidence, self.operators.in_graphs
        evidence.passed_through = sorted(in_graphs)
        if not self._ran_a_backward:  # AOTAutograd traced one, but the backend may never have got it
            evidence.backward_ops = []
        if in_eager := delegation.computing(name for name, is_direct in in_graphs.items() if is_direct):
            note_delegation(evidence, delegation.EAGER, in_eager)
        if has_used_inductor():
            note_delegation(evidence, delegation.INDUCTOR, ())
        if self._declared:
            note_delegation(evidence, delegation.ELSEWHERE, self._declared)


def _load_backend(name: str, options: tuple[str, ...]) -> Callable[..., Any]:
    """By ``MODULE:FUNCTION``, or by a name that an import or an entry point has registered with torch."""
    if ":" not in name and name not in torch._dynamo.list_backends(exclude_tags=()):
        known = [*MODES, OWN.name, *torch._dynamo.list_backends(), "MODULE:FUNCTION"]
        raise Refusal(f"{unknown('mode', name, dict.fromkeys(known))} (--import MODULE can register a backend)")
    try:
        backend = pkgutil.resolve_name(name) if ":" in name else torch._dynamo.lookup_backend(name)
    except (Exception, SystemExit) as error:
        raise Refusal(f"cannot load the backend {name}: {type(error).__name__}: {error}") from None
    if not callable(backend):
        raise Refusal(f"the backend {name} is a {type(backend).__name__}, not a callable")
    if options:
        try:
            inspect.signature(backend).bind(None, None, options={})
        except TypeError:
            raise Refusal(f"the backend {name} has no parameter 'options', so it cannot take {options[0]}") from None
    return backend
