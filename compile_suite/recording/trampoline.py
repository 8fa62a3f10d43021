"""Routes the calls of a function through a hook, by swapping its code.

The function object stays the same, so ``from package import f``, pickling, signatures and ``torch.jit.script``
(which reads the source) all work as before, and no trace function competes with coverage.py.
"""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

from torch.compiler import is_compiling  # noqa: F401  (the trampolines call it)

GLOBAL = "__compile_suite_replay__"
originals: list[Callable[..., Any]] = []
hooks: list[Callable[..., Any]] = []
_codes: dict[types.FunctionType, types.CodeType] = {}


def original_code(function: types.FunctionType) -> types.CodeType:
    return _codes.get(function, function.__code__)


def reroute(function: types.FunctionType, make_hook: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    code = _codes[function] = function.__code__
    original = types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
    original.__kwdefaults__ = function.__kwdefaults__

    names = iter(code.co_varnames)
    positional = [next(names) for _ in range(code.co_argcount)]
    keywords = [next(names) for _ in range(code.co_kwonlyargcount)]
    rest = [f"*{next(names)}"] if code.co_flags & inspect.CO_VARARGS else []
    more = [f"**{next(names)}"] if code.co_flags & inspect.CO_VARKEYWORDS else []
    only = code.co_posonlyargcount
    parameters = [*positional[:only], *["/"] * bool(only), *positional[only:], *(rest or ["*"] * bool(keywords))]
    arguments = ", ".join([*positional, *rest, *(f"{name}={name}" for name in keywords), *more])
    # Where a test compiles the function itself, Dynamo sees only the original.
    chosen = f"({GLOBAL}.originals if {GLOBAL}.is_compiling() else {GLOBAL}.hooks)[{len(hooks)}]"
    free = ", ".join(code.co_freevars)  # the new code must fit the function's closure
    source = (
        f"lambda {free}: lambda {', '.join(parameters + keywords + more)}: {chosen}({arguments}) if 1 else [{free}]"
    )
    replacement = eval(source)(*code.co_freevars).__code__
    identity: dict[str, Any] = {"co_qualname": code.co_qualname} if sys.version_info >= (3, 11) else {}

    originals.append(original)
    hooks.append(make_hook(original))
    function.__globals__[GLOBAL] = sys.modules[__name__]
    function.__code__ = replacement.replace(
        co_name=code.co_name, co_filename=code.co_filename, co_firstlineno=code.co_firstlineno, **identity
    )
