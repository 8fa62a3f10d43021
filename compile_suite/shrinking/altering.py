"""An adapter that runs another with some calls or parts left to eager, or with other settings of Inductor's."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any
from unittest import mock

import torch
from torch._dynamo import convert_frame, trace_rules
from torch._dynamo.types import ConvertFrameReturn, FrameAction, FrameExecStrategy
from torch._inductor import config as inductor_config

from compile_suite.eager.base import Adapter
from compile_suite.model.mode import Mode, Setup
from compile_suite.shrinking.places import modules_of
from compile_suite.shrinking.watches import Alteration, Part
from compile_suite.standalone.run import Call


class Altered(Adapter):
    def __init__(self, setup: Setup, mode: Mode, alteration: Alteration) -> None:
        super().__init__(setup)
        self._inner: Adapter = mode.start(setup.cache)
        self.evidence, self.operators, self.traits = self._inner.evidence, self._inner.operators, self._inner.traits
        self._alteration, self.keeps = alteration, self._inner.keeps  # type: ignore[method-assign]
        self._forwards: dict[torch.nn.Module, Callable[..., Any]] = {}  # kept, since Dynamo guards their identity

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        functions = [part for part in self._alteration.disabled if not part.is_module]
        known = inductor_config.get_config_copy()  # each release has its own set
        settings = {name: value for name, value in self._alteration.settings if name in known}
        with self._inner.watching(), inductor_config.patch(settings), _disabling(functions):
            yield

    def compile(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[..., Any]:
        return self._inner.compile(function, keywords)

    def call(self, call: Call) -> tuple[Any, Any]:
        calls, paths = self._alteration.calls, {part.name for part in self._alteration.disabled if part.is_module}
        with contextlib.ExitStack() as stack:
            if calls is not None and call.number not in calls:
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            for module in (module for path, module in modules_of(call).items() if path in paths):
                forward = self._forwards.setdefault(module, torch.compiler.disable(module.forward))
                stack.enter_context(mock.patch.object(module, "forward", forward))  # undone before it is observed
            return self._inner.call(call)


@contextlib.contextmanager
def _disabling(functions: list[Part]) -> Iterator[None]:
    """What ``@torch.compiler.disable`` does, by code: a function may be made only while the program runs.

    Dynamo does not inline it, and compiles neither its frame nor any beneath that.
    """
    places = {(it.definition.file, it.definition.function, it.last_line) for it in functions if it.definition}
    files = {file for file, _, _ in places}
    check, convert = trace_rules.check_verbose, convert_frame.CatchErrorsWrapper.__call__

    def is_disabled(code: CodeType) -> bool:
        last = code.co_filename in files and max(number or 0 for _, _, number in code.co_lines())
        return (code.co_filename, code.co_name, last) in places

    def check_inlining(function: Any, *args: Any, **kwargs: Any) -> Any:
        if hasattr(function, "get_code") and is_disabled(function.get_code()):
            return trace_rules.SkipResult(True, "torch.compiler.disable")
        return check(function, *args, **kwargs)

    def convert_unless_disabled(wrapper: Any, frame: Any, *args: Any, **kwargs: Any) -> Any:
        if is_disabled(frame.f_code):
            return ConvertFrameReturn(frame_exec_strategy=FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))
        return convert(wrapper, frame, *args, **kwargs)

    with (
        mock.patch.object(trace_rules, "check_verbose", check_inlining),
        mock.patch.object(convert_frame.CatchErrorsWrapper, "__call__", convert_unless_disabled),
    ):
        yield
