"""The ``@scenario`` decorator and its options."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar, overload

from compile_suite.model import Mode
from compile_suite.model.options import check_ranks
from compile_suite.modes import FAKE, parse_mode

Body = TypeVar("Body", bound=Callable[..., Any])

TIERS = ("default", "full", "large")
_ATTRIBUTE = "_compile_suite_options"
_DECLARATIONS = "_compile_suite_declarations"  # of a function, and of a module


@dataclass(frozen=True)
class Options:
    requires: tuple[str, ...] = ()
    memory_gib: float = 0
    rtol: float | None = None
    atol: float | None = None
    fake: bool = False
    ops: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    tier: str = "default"
    modes: tuple[str, ...] = ()
    strict: bool = False
    timeout: float | None = None
    export: bool = True
    ranks: int = 0

    def runs_in(self, mode: Mode) -> bool:
        if self.modes:
            return mode.name in self.modes
        return self.fake if mode is FAKE else self.export or not mode.exports


@dataclass(frozen=True)
class Declaration:
    """One use of ``@scenario``. It is equal for two imports of one file, which pytest's importlib mode can make."""

    home: str  # the file whose import made it
    number: int
    name: str = field(compare=False)
    file: str = field(compare=False)
    line: int = field(compare=False)


@overload
def scenario(body: Body, /) -> Body: ...
@overload
def scenario(
    *,
    requires: str | Iterable[str] = ...,
    memory_gib: float = ...,
    rtol: float | None = ...,
    atol: float | None = ...,
    fake: bool = ...,
    ops: str | Iterable[str] = ...,
    links: str | Iterable[str] = ...,
    tier: str = ...,
    modes: str | Iterable[str] = ...,
    strict: bool = ...,
    timeout: float | None = ...,
    export: bool = ...,
    ranks: int = ...,
) -> Callable[[Body], Body]: ...
def scenario(body: Any = None, /, **given: Any) -> Any:
    """Make a function a scenario: pytest runs it once for each mode and device. See docs/reference/scenarios.md."""
    known = Options.__dataclass_fields__
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"@scenario has no option {name!r}; the options are {', '.join(known)}")
        if known[name].default == ():
            given[name] = (value,) if isinstance(value, str) else tuple(value)
    options = Options(**given)
    if options.tier not in TIERS:
        raise ValueError(f"unknown tier {options.tier!r}; the tiers are {', '.join(TIERS)}")
    if "ranks" in given:
        check_ranks(options.ranks, "ranks")
    for mode in options.modes:
        parse_mode(mode)

    def mark(marked: Body) -> Body:
        function = _function_in(marked)
        if function is None:
            raise TypeError(f"@scenario needs a function with a parameter named 'run', not {marked!r}; write a def")
        if "run" not in inspect.signature(function).parameters:
            raise TypeError(
                f"@scenario needs a function with a parameter named 'run', and {function.__qualname__} has none; "
                "a decorator beneath @scenario must use functools.wraps"
            )
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__name__} is a generator or coroutine, so calling it would run nothing")
        setattr(function, _ATTRIBUTE, options)
        setattr(function, _DECLARATIONS, (*declarations_of(function), _declare(function)))
        function.__test__ = True  # type: ignore[attr-defined]  # pytest collects it, whatever its name
        return marked

    return mark if body is None else mark(body)


def _declare(function: FunctionType) -> Declaration:
    """Note the scenario in the module that is being imported, so that collection can tell if it got lost."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    namespace = frame.f_globals if frame else {}
    declared = namespace.setdefault(_DECLARATIONS, [])
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    home = str(namespace.get("__file__"))
    declared.append(Declaration(home, len(declared), function.__qualname__, code.co_filename, code.co_firstlineno))
    return declared[-1]


def _function_in(candidate: Any) -> FunctionType | None:
    function = candidate.__func__ if type(candidate) in (MethodType, staticmethod, classmethod) else candidate
    return function if type(function) is FunctionType else None


def options_of(candidate: object) -> Options | None:
    """The options of a scenario, and None for anything else."""
    return getattr(_function_in(candidate), _ATTRIBUTE, None)


def declarations_of(candidate: object) -> tuple[Declaration, ...]:
    """More than one if ``@scenario`` was applied again, as to a wrapper that has other options."""
    return getattr(_function_in(candidate), _DECLARATIONS, ())


def declarations_in(module: ModuleType) -> list[Declaration]:
    return vars(module).get(_DECLARATIONS, [])
