"""All that the harness asks of a mode. Adapters fit it by shape, so none imports it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import torch

    from compile_suite.eager.draws import Draws
    from compile_suite.eager.operators import OperatorLog
    from compile_suite.eager.steps import Steps
    from compile_suite.model import Evidence
    from compile_suite.model.traits import Traits
    from compile_suite.standalone.run import Call


class Adapter(Protocol):
    evidence: Evidence
    operators: OperatorLog
    traits: Traits
    draws: Draws | None  # what random numbers have reached, if this run follows them
    steps: Steps | None  # where rounding met a step, in a float64 run

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        """Around the whole program."""

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        """What stands for ``torch.compile`` in this mode."""

    def call(self, call: Call) -> tuple[Any, Any]:
        """Call a region. Returns the result that the program gets, and the one that is compared."""

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor whose values a snapshot stores for this one."""
