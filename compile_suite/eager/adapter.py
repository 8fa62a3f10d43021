"""The eager mode, which is also every cell's reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from compile_suite.model import Evidence


class Eager:
    compiles = False

    def __init__(self) -> None:
        self.evidence = Evidence()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        # A torch.compile inside the user's code must not bring Inductor into the reference.
        # "force_eager" would go further, but torch.cond needs Dynamo even in eager.
        with torch.compiler.set_stance("default", force_backend="eager"):
            yield

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        return function

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tensor whose values a snapshot stores for this one."""
        return tensor
