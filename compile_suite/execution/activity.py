"""What a thread is waiting for, in words that a command can show while it lasts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

_PHRASES: ContextVar[list[str] | None] = ContextVar("phrases", default=None)


@contextlib.contextmanager
def watched() -> Iterator[list[str]]:
    """What this thread is doing at any moment, from the whole to the part. Another thread may read it."""
    phrases: list[str] = []
    token = _PHRASES.set(phrases)
    try:
        yield phrases
    finally:
        _PHRASES.reset(token)


@contextlib.contextmanager
def doing(phrase: str) -> Iterator[None]:
    phrases = found if (found := _PHRASES.get()) is not None else []
    phrases.append(phrase)
    try:
        yield
    finally:
        phrases.pop()
