"""The graphs of a program, for the adapters that watch them: Dynamo's, or those of ``torch.export``."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from compile_suite.dynamo.adapter import Dynamo
from compile_suite.eager.base import Adapter
from compile_suite.export.adapter import Export
from compile_suite.model.mode import Setup
from compile_suite.standalone.run import Call


class Tracing(Adapter, abc.ABC):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        exports = bool(setup.compiler.stage)
        self._tracer = Export(setup) if exports else Dynamo(setup, lambda graph, inputs, **_: self.runner_of(graph))
        self.evidence, self.operators, self.traits = self._tracer.evidence, self._tracer.operators, self._tracer.traits

    @abc.abstractmethod
    def runner_of(self, graph: torch.fx.GraphModule) -> Callable[..., Any]: ...

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        return self._tracer.watching()

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        return self._tracer.compile(function, keywords)

    def call(self, call: Call) -> tuple[Any, Any]:
        if isinstance(self._tracer, Dynamo):
            return self._tracer.call(call)
        with mock.patch.object(call.compiled, "runner_of", self._unguarded):
            return self._tracer.call(call)

    def _unguarded(self, program: torch.export.ExportedProgram) -> torch.nn.Module:
        """A call that the program refuses is still to be seen."""
        module = program.module(check_guards=False)
        vars(module)["validate_inputs"] = False
        module.forward = self.runner_of(module)
        return module
