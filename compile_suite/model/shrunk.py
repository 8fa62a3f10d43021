"""What shrinking found out about a failure."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Line:
    file: str
    number: int
    function: str = ""
    text: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class Operator:
    name: str
    line: Line | None = None  # none where only torch's own code calls it


@dataclass(kw_only=True)
class Shrunk:
    line: Line | None = None  # of the fault
    reason: str = ""  # why that line
    callers: list[Line] = field(default_factory=list)  # the lines that lead to it, the innermost first
    module: str = ""  # the path of the innermost module
    operators: list[Operator] = field(default_factory=list)  # those that are left; none if the fault is in no graph
    operators_before: int = 0
    calls: list[int] = field(default_factory=list)  # the numbers of those that the failure needs
    message: str = ""  # how what is left fails
    script: str = ""
    carries_data: bool = False  # whether the script's inputs come from the user's program
    confirmed: bool | None = None  # whether the script showed the failure, if it was run
    culprit: str = ""  # the part of Inductor, if that was asked for
    way_round: str = ""
    notes: list[str] = field(default_factory=list)
    finished: bool = True
    candidates: int = 0
    seconds: float = 0.0
