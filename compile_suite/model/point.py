"""A point in a program at which values are observed."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum


class Backward(str, Enum):
    """The backward passes of a call. Those from ``ALONE`` on belong to the variation ``backward``."""

    PLAIN = "plain"
    AGAIN = "again"  # a script's own second or later one
    ALONE = "alone"
    TWICE = "twice"
    BETWEEN = "between"
    CREATE_GRAPH = "create_graph"


# Stored files name points by these labels, so their wording is fixed.
_BACKWARD_LABELS = {
    Backward.PLAIN: "backward",
    Backward.AGAIN: "backward number {}",
    Backward.ALONE: "backward from {} alone",
    Backward.TWICE: "backward twice with retain_graph",
    Backward.BETWEEN: "backward from {} to the other outputs",
    Backward.CREATE_GRAPH: "backward with create_graph",
}


@dataclass(frozen=True, kw_only=True)
class Point:
    """After a call, after a backward of that call, at a ``run.observe``, or else at the program's end."""

    call: int = 0
    backward: Backward | None = None
    output: str = ""  # the path of the one that the backward began at, or the backward's number
    observation: int = 0

    @property
    def label(self) -> str:
        if self.backward:
            return f"call {self.call} {_BACKWARD_LABELS[self.backward].format(self.output)}"
        if self.call:
            return f"call {self.call}"
        return f"observation {self.observation}" if self.observation else "the end"

    @property
    def is_aside(self) -> bool:
        """Whether it leaves no mark on the program, so that what follows can be compared even if it fails."""
        return self.backward not in (None, Backward.PLAIN)


END = Point()


def backward_of(call: int, number: int = 1) -> Point:
    if number > 1:
        return Point(call=call, backward=Backward.AGAIN, output=str(number))
    return Point(call=call, backward=Backward.PLAIN)


def point_labelled(label: str) -> Point:
    """The inverse of ``Point.label``, for stored files."""
    if observation := re.fullmatch(r"observation (\d+)", label):
        return Point(observation=int(observation[1]))
    for backward, words in _BACKWARD_LABELS.items():
        if found := re.fullmatch(rf"call (\d+) {words.format('(.*)')}()", label, re.DOTALL):
            return Point(call=int(found[1]), backward=backward, output=found[2])
    return Point(call=int(call[1])) if (call := re.fullmatch(r"call (\d+)", label)) else END
