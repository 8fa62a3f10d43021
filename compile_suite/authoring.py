"""The ``@scenario`` decorator and its options."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from compile_suite.modes import parse_mode

Body = TypeVar("Body", bound=Callable[..., Any])

TIERS = ("default", "full", "large")
_ATTRIBUTE = "_compile_suite_options"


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
) -> Callable[[Body], Body]: ...
def scenario(body: Any = None, /, **given: Any) -> Any:
    """Make a function a scenario: pytest runs it once for each mode and device. See docs/scenarios.md."""
    known = Options.__dataclass_fields__
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"@scenario has no option {name!r}; the options are {', '.join(known)}")
        if known[name].default == ():
            given[name] = (value,) if isinstance(value, str) else tuple(value)
    options = Options(**given)
    if options.tier not in TIERS:
        raise ValueError(f"unknown tier {options.tier!r}; the tiers are {', '.join(TIERS)}")
    for mode in options.modes:
        parse_mode(mode)

    def mark(function: Body) -> Body:
        if not inspect.isfunction(function) or "run" not in inspect.signature(function).parameters:
            raise TypeError(f"@scenario needs a function with a parameter named 'run', not {function!r}")
        if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
            raise TypeError(f"{function.__name__} is a generator or coroutine, so calling it would run nothing")
        setattr(function, _ATTRIBUTE, options)
        function.__test__ = True  # type: ignore[attr-defined]  # pytest collects it, whatever its name
        return function

    return mark if body is None else mark(body)


def options_of(candidate: object) -> Options | None:
    """The options of a scenario, and None for anything else."""
    function = candidate.__func__ if inspect.ismethod(candidate) else candidate
    return getattr(function, _ATTRIBUTE, None) if inspect.isfunction(function) else None
