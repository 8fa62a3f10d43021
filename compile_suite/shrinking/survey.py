"""An eager run that finds the functions and modules of a program, and the lines that change a piece of its state."""

from __future__ import annotations

import collections
import contextlib
import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import torch

from compile_suite.dynamo.lines import is_users, users_lines
from compile_suite.eager.adapter import Eager
from compile_suite.model.mode import Setup
from compile_suite.shrinking.capture import watching_call
from compile_suite.shrinking.places import definition_of, modules_of
from compile_suite.shrinking.watches import Changed, Part, Watch, Weighed
from compile_suite.standalone.reach import reachable
from compile_suite.standalone.run import Call


class Surveying(Eager):
    def __init__(self, setup: Setup, watch: Watch) -> None:
        super().__init__(
            setup,
        )
        self._watch = watch
        self._sizes: collections.Counter[Part] = collections.Counter()
        self._functions: dict[CodeType, Part] = {}
        self._modules: dict[int, str] = {}
        self._clock = 0  # how many lines and modules have run
        self._state: Callable[[], object] = tuple
        self._seen: object = ()
        self._place: tuple[str, int, str] | None = None  # the user's line that is running

    def call(self, call: Call) -> tuple[Any, Any]:
        self._modules = {id(module): path for path, module in modules_of(call).items()}
        self._state = _reading(self._watch.path, call) if call.number == self._watch.call else tuple
        self._seen, self._place = self._state(), None
        with watching_call(self._watch, call):
            sys.settrace(self._enter)
            try:
                return super().call(call)
            finally:
                sys.settrace(None)
                self._watch.write(Weighed(dict(self._sizes)))

    def _enter(self, frame: FrameType, *_: Any) -> Any:
        code, users = frame.f_code, is_users(frame.f_code.co_filename)
        function = self._function(code) if users else None
        parts = [function] if function and not code.co_name.startswith("<") else []
        parts = parts if code.co_flags & inspect.CO_NEWLOCALS else []  # not the body of a class
        if code.co_name == "forward" and (path := self._modules.get(id(frame.f_locals.get("self")))):
            parts.append(replace(function or Part(path, None), name=path, is_module=True))
        if not (users or parts):
            return None
        self._look()
        frame.f_trace_lines, began, caller = users, self._clock, self._place
        self._clock += 1

        def follow(frame: FrameType, event: str, _: Any) -> Any:
            self._look()
            if event == "line":
                self._clock += 1
                self._place = (code.co_filename, frame.f_lineno, code.co_name)
            elif event == "return":
                self._place = caller
                self._sizes.update(dict.fromkeys(parts, self._clock - began))
            return follow

        return follow

    def _function(self, code: CodeType) -> Part:
        if code not in self._functions:
            last = max(number or 0 for _, _, number in code.co_lines())
            definition = definition_of(users_lines([(code.co_filename, last, code.co_name)])[0])
            name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
            self._functions[code] = Part(name, definition, last)
        return self._functions[code]

    def _look(self) -> None:
        if (now := self._state()) != self._seen and self._place:
            self._watch.write(Changed(users_lines([self._place])[0]))
        self._seen = now


def _reading(path: str, call: Call) -> Callable[[], object]:
    """What gives another answer whenever the value at the path has changed."""
    if not path:
        return tuple
    names = {"torch": torch, "args": call.args, "kwargs": call.kwargs, "fn": call.function}
    names |= {"fn": SimpleNamespace(__self__=call.function.__self__)} if inspect.ismethod(call.function) else {}
    captured = reachable(call.function, call.args, call.kwargs)

    def read() -> object:
        with contextlib.suppress(Exception):  # it may not exist yet
            value = eval(path, names | (captured() if path.startswith("captured") else {}))
            if isinstance(value, torch.Tensor):
                return id(value), value._version
            if isinstance(value, (list, dict, set)):
                return len(value), [*map(id, value.values() if isinstance(value, dict) else value)]
            return [*getattr(value, "__dict__", ())] or repr(value)
        return None

    return read
