"""Which lines of the package one call runs. No torch."""

from __future__ import annotations

import ast
import linecache
import sys
import types
import zlib
from collections.abc import Callable
from typing import Any

from compile_suite.sources.replay.calls import Arc

_MOST_EVENTS = 50_000  # then a long call runs on at full speed


class Lines:
    """Follows one call at a time, beside the tracer of coverage.py or a debugger, which still sees every event."""

    def __init__(self, owns: Callable[[object], bool], trampolines: str) -> None:
        self._owns, self._trampolines = owns, trampolines
        self._numbers: dict[types.CodeType, int] = {}  # 0 for the code of others
        self._codes: dict[int, types.CodeType] = {}
        self._modules: dict[str, str] = {}  # by file

    def follow(self, arcs: set[Arc], function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        other: Any = sys.gettrace()
        numbers, events = self._numbers, 0

        def on_call(frame: types.FrameType, event: str, argument: Any) -> Any:
            nonlocal events
            events += 1
            theirs = other and other(frame, event, argument)
            # Dynamo would take these functions for the program's, and try to compile them.
            if events > _MOST_EVENTS or frame.f_code.co_name == "compile_wrapper":
                sys.settrace(other)
                return theirs
            if other:
                sys.settrace(on_call)  # coverage.py puts itself back whenever it is called
            if (number := numbers.get(frame.f_code)) is None:
                number = numbers[frame.f_code] = self._number(frame)
            if not number:
                return theirs
            first, last = frame.f_code.co_firstlineno, 0

            def on_line(frame: types.FrameType, event: str, argument: Any) -> Any:
                nonlocal events, last, theirs
                theirs = theirs and theirs(frame, event, argument)
                if event == "line":
                    events += 1
                    arcs.add((number, last, last := frame.f_lineno - first))
                if events > _MOST_EVENTS:
                    frame.f_trace = theirs
                    return theirs
                return on_line

            return on_line

        sys.settrace(on_call)
        try:
            return function(*args, **kwargs)
        finally:
            if sys.gettrace() is on_call:
                sys.settrace(other)

    def _number(self, frame: types.FrameType) -> int:
        """It does not depend on where in its file a function stands, unless it has no name."""
        code, module = frame.f_code, frame.f_globals.get("__name__")
        if not self._owns(module) or self._trampolines in code.co_names or code.co_name == "<module>":
            return 0
        name = getattr(code, "co_qualname", code.co_name)
        inside = code.co_firstlineno - frame.f_back.f_code.co_firstlineno if frame.f_back else 0
        number = zlib.crc32(f"{module}:{name}:{inside if code.co_name.endswith('comp>') else ''}".encode()) or 1
        self._codes.setdefault(number, code)
        self._modules[code.co_filename] = str(module)
        return number

    def places(self) -> dict[int, tuple[str, int]]:
        """The file and first line of each function that was followed."""
        return {number: (code.co_filename, code.co_firstlineno) for number, code in self._codes.items()}

    def sources(self) -> dict[int, tuple[str, ...]]:
        """For each one, the checksums of its name and text, and those of what its module has outside functions."""
        rest = {file: _checksums(module, _outside_functions(file)) for file, module in self._modules.items()}
        found = {}
        for number, code in self._codes.items():
            own = [] if "<" in code.co_name else [_checksums(str(number), _text(code))]
            found[number] = (*own, rest[code.co_filename])
        return found


def _text(code: types.CodeType) -> str:
    last = max(filter(None, (line for _, _, line in code.co_lines())), default=code.co_firstlineno)
    return "".join(linecache.getlines(code.co_filename)[code.co_firstlineno - 1 : last])


def _outside_functions(file: str) -> str:
    """Such as constants, lambdas and the attributes of classes. New definitions and imports change nothing in it."""
    try:
        statements = ast.parse("".join(linecache.getlines(file))).body
    except SyntaxError:
        return ""
    for statement in statements:  # it grows meanwhile
        statements += statement.body if isinstance(statement, ast.ClassDef) else []
    skipped = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Expr)
    return "\n".join(ast.unparse(statement) for statement in statements if not isinstance(statement, skipped))


def _checksums(name: str, text: str) -> str:
    return f"{zlib.crc32(name.encode()) >> 8:06x}:{zlib.crc32(text.encode(errors='replace')) >> 16:04x}"
