"""What makes two failures the same."""

from __future__ import annotations

from dataclasses import dataclass

from compile_suite.model.outcome import Kind, Outcome


@dataclass(frozen=True, kw_only=True)
class Signature:
    """Two failures are the same if their signatures are equal.

    It leaves out all that moves when a program is rerun elsewhere or made smaller: numbers, wording and the mode.
    A crash and a hang have no kind or place, since no observation survives them.
    """

    outcome: Outcome
    kind: Kind | None = None
    where: str = ""
    path: str = ""
    error_type: str = ""  # the class that the mode raised, or the signal that ended it
