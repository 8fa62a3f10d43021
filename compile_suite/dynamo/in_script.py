"""The proof of compilation in a script's own process, where no setting may change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._dynamo.utils import compilation_time_metrics, counters

from compile_suite.dynamo.adapter import Dynamo
from compile_suite.dynamo.layers import ForeignCalls
from compile_suite.model.mode import Setup


class InScript(Dynamo):
    """It watches from when it is made until the process ends."""

    def __init__(self) -> None:
        super().__init__(Setup())
        self.error = ""  # the last that a backend raised
        self._own_draws: list[bool] = []  # for each graph, whether Inductor built it with its own generator
        self._is_inductors = False
        self._for_good = contextlib.ExitStack()
        self._for_good.enter_context(self.noting())

    def is_under_test(self, backend: Any) -> bool:
        return True

    def draws_its_own(self, graphs: tuple[int, ...]) -> bool:
        return any(self._own_draws[number] for number in graphs)

    @contextlib.contextmanager
    def compiling(self, inputs: list[Any]) -> Iterator[None]:
        before = _work_of_inductor()
        try:
            yield
        except torch._dynamo.exc.BackendCompilerFailed as error:
            self.error = f"{type(error.inner_exception).__name__}: {error.inner_exception}".partition("\n")[0]
            raise
        self._is_inductors = _work_of_inductor() != before
        self.evidence.uses_inductor |= self._is_inductors

    def _counting(self, compiled: Callable[..., Any], foreign: ForeignCalls) -> Callable[..., Any]:
        self._own_draws.append(self._is_inductors and not torch._inductor.config.fallback_random)
        return super()._counting(compiled, foreign)

    def _unrecorded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)  # the profiler is the script's


def _work_of_inductor() -> tuple[int, int]:
    """It moves when a graph is built or found in a cache, also by a backend that only wraps Inductor."""
    return sum(counters.get("inductor", {}).values()), len(compilation_time_metrics.get("compile_fx_inner", ()))
