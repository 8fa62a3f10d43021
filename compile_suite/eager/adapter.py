"""The eager mode, which is also every cell's reference."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from compile_suite.eager.base import Adapter
from compile_suite.eager.draws import Draws
from compile_suite.model.mode import Setup
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import truly_eager, without_own_compile


class Eager(Adapter):
    _in_call = False

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        return truly_eager(lambda keywords: self._note_own(keywords if self._in_call else {}))

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        inner, own = without_own_compile(function)
        is_compiled = inner is not function or (
            isinstance(inner, torch.nn.Module) and "_dynamo_own_call" in vars(inner)
        )
        self.traits.has_settings |= is_compiled or bool({"mode", "options"} & {*keywords})
        if "backend" in own:  # a compiled mode keeps the other settings of the outermost call
            self._note_own(own)
        return inner

    def _note_own(self, keywords: dict[str, Any]) -> None:
        self.traits.has_settings = True
        if keywords:
            spelled = ", ".join(f"{name}={getattr(value, '__name__', value)!r}" for name, value in keywords.items())
            self.traits.own_settings.add(f"torch.compile({spelled})")

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        return self.operators.recording() if self.setup.logs_operators else contextlib.nullcontext()

    def call(self, call: Call) -> tuple[Any, Any]:
        self._in_call = True
        try:
            with self.calling():
                return super().call(call)
        finally:
            self._in_call = False


class FollowingDraws(Eager):
    """An eager run whose trace says which values depend on a region's random numbers."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.draws = self._mode = Draws()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode.watching():
            yield

    @contextlib.contextmanager
    def calling(self) -> Iterator[None]:
        with mock.patch.object(self._mode, "in_region", True):
            yield
