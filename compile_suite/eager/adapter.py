"""The eager mode, which is also every cell's reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from compile_suite.eager.draws import Draws
from compile_suite.eager.operators import OperatorLog
from compile_suite.eager.steps import Steps
from compile_suite.model import Evidence
from compile_suite.model.traits import Traits
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import truly_eager, without_own_compile


class Eager:
    def __init__(self, logs_operators: bool = False) -> None:
        self.evidence = Evidence()
        self.operators = OperatorLog()
        self.traits = Traits()
        self.draws: Draws | None = None
        self.steps: Steps | None = None
        self._logs_operators = logs_operators
        self._in_call = False

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with truly_eager(lambda keywords: self._note_own(keywords if self._in_call else {})):
            yield

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        function, own = without_own_compile(function)
        if "backend" in own:  # a compiled mode keeps the other settings of the outermost call
            self._note_own(own)
        return function

    def _note_own(self, keywords: dict[str, Any]) -> None:
        if keywords:
            spelled = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
            self.traits.own_settings.add(f"torch.compile({spelled})")

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        return self.operators.recording() if self._logs_operators else contextlib.nullcontext()

    def call(self, call: Call) -> tuple[Any, Any]:
        self._in_call = True
        try:
            with self.calling():
                result = call.make()
        finally:
            self._in_call = False
        return result, result

    def readable(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor


class FollowingDraws(Eager):
    """An eager run whose trace says which values depend on a region's random numbers."""

    def __init__(self) -> None:
        super().__init__()
        self.draws = self._mode = Draws()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode.watching():
            yield

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        with mock.patch.object(self._mode, "in_region", True):
            yield
