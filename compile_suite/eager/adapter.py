"""The eager mode, which is also every cell's reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compile_suite.eager.operators import OperatorLog
from compile_suite.model import Evidence
from compile_suite.standalone.run import Call


class Eager:
    def __init__(self, logs_operators: bool = False) -> None:
        self.evidence = Evidence()
        self.operators = OperatorLog()
        self._logs_operators = logs_operators

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # A torch.compile inside the user's code must not bring Inductor into the reference.
        # "force_eager" would go further, but torch.cond needs Dynamo even in eager.
        with torch.compiler.set_stance("default", force_backend="eager"):
            yield

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return function

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        return self.operators.recording() if self._logs_operators else contextlib.nullcontext()

    def call(self, call: Call) -> tuple[Any, Any]:
        with self.calling():
            result = call.make()
        return result, result

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor
