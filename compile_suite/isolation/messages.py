"""What a client and a child process say to each other."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar

Reply = TypeVar("Reply", covariant=True)
Arguments = ParamSpec("Arguments")


@dataclass(frozen=True)
class Request(Generic[Reply]):
    """A call to make in a child. The function travels by reference, so it imports what is heavy only when called."""

    function: Callable[..., Reply]
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]

    def answer(self) -> Reply:
        return self.function(*self.arguments, **dict(self.keywords))


def request(function: Callable[Arguments, Reply], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Request[Reply]:
    """The way to make a request, since mypy holds its arguments and its reply against the function."""
    return Request(function, args, tuple(kwargs.items()))


@dataclass(frozen=True)
class Ask:
    request: bytes  # pickled apart, so that a request which cannot be loaded fails by itself
    stem: Path
    watched: bool  # whether to keep its stack on disk, in case it dies


@dataclass(frozen=True)
class Fork:
    released: set[int]  # earlier forks, which may now be reaped


@dataclass(frozen=True)
class Reap:
    pid: int


@dataclass(frozen=True)
class Returned:
    value: Any


@dataclass(frozen=True)
class Refused:
    why: str


@dataclass(frozen=True)
class Raised:
    error: str
    traceback: str
