"""All that the harness asks of a mode."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.eager.draws import Draws
from compile_suite.eager.operators import OperatorLog
from compile_suite.eager.steps import Steps
from compile_suite.model import Evidence
from compile_suite.model.mode import Setup
from compile_suite.model.traits import Traits
from compile_suite.standalone.run import Call


class Adapter:
    """It runs regions through the mode's compiler. A subclass collects the proof that something was compiled."""

    def __init__(self, setup: Setup) -> None:
        self.setup, self.evidence, self.operators, self.traits = setup, Evidence(), OperatorLog(), Traits()
        self.draws: Draws | None = None  # what random numbers have reached, if this run follows them
        self.steps: Steps | None = None  # where rounding met a step, in a float64 run

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        """Around the whole program."""
        return contextlib.nullcontext()

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        return self.setup.compiler.compile(function, keywords)

    def call(self, call: Call) -> tuple[Any, Any]:
        """Returns the result that the program gets, and the one that is compared."""
        result = call.compiled(*call.args, **call.kwargs)
        return result, result

    def news(self) -> tuple[Evidence, tuple[int, ...]]:
        """In a process that runs many programs: the evidence since it was last asked for, and the graphs that ran."""
        return Evidence(), ()

    def keeps(self, tensor: torch.Tensor) -> bool:
        """For a mode without Python effects: whether the last call has left in this tensor what eager would."""
        return True

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor whose values a snapshot stores for this one."""
        return tensor
