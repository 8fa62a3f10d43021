"""The one error that users see without a traceback."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class Refusal(Exception):
    """A wrong call, bad input or an unusable environment. It ends a command with exit status 2."""


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Word the refusal of a name, with the likeliest correction."""
    choices = list(known)
    close = difflib.get_close_matches(name, choices, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"expected one of {', '.join(choices)}"
    return f"unknown {what} {name!r}; {hint}"
