"""Lets a client stop waiting for its children, as at a deadline or when an answer is no longer wanted."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_REASONS: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("reasons", default=())


class Abandoned(BaseException):
    """It says nothing about the request, so no handler of a lost one may take it for an outcome."""


@contextlib.contextmanager
def until(reason: Callable[[], bool]) -> Iterator[None]:
    """In this thread, waiting raises ``Abandoned`` once the reason holds."""
    token = _REASONS.set((*_REASONS.get(), reason))
    try:
        yield
    finally:
        _REASONS.reset(token)


def check_patience() -> None:
    if any(reason() for reason in _REASONS.get()):
        raise Abandoned
