"""A cell, and what running it showed."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from compile_suite.model.modes import mode_order


class Outcome(str, Enum):
    """A raw fact about a cell. The verdict is derived from it; docs/verdicts.md defines both."""

    PASS = "pass"
    FALLBACK = "fallback"
    MISMATCH = "mismatch"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    SKIP = "skip"
    INVALID = "invalid"

    @property
    def agrees(self) -> bool:
        return self in (Outcome.PASS, Outcome.FALLBACK)

    @property
    def fails(self) -> bool:
        return self in (Outcome.MISMATCH, Outcome.ERROR, Outcome.CRASH, Outcome.TIMEOUT)

    def __str__(self) -> str:
        return self.value


@dataclass(kw_only=True)
class Difference:
    kind: str
    where: str  # the observation, such as "call 2"
    path: str  # a Python expression for the value
    detail: str
    red: bool = True

    def __str__(self) -> str:
        place = ", ".join(part for part in (self.where, self.path) if part)
        return f"{self.kind} at {place}: {self.detail}"


@dataclass(kw_only=True)
class GraphBreak:
    id: str
    reason: str
    function: str
    file: str
    line: int
    package: str = ""  # the package whose code could not be traced

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.reason} ({self.id + ' ' if self.id else ''}in {self.function})"


@dataclass(kw_only=True)
class Evidence:
    """Proof of what was compiled."""

    graphs: int = 0
    escaped_ops: list[str] = field(default_factory=list)
    breaks: list[GraphBreak] = field(default_factory=list)
    recompiles: list[str] = field(default_factory=list)
    recompile_limit_hit: bool = False
    forward_graphs: int = 0
    backward_graphs: int = 0
    extern_ops: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class Cell:
    scenario: str
    mode: str
    device: str
    family: str = ""
    source: str = "scenario"  # or "check", or "replay"
    rerun: str = ""
    links: list[str] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)  # what a repro script is made from

    @property
    def function(self) -> str:
        return self.scenario.partition("[")[0]

    @property
    def variant(self) -> str:
        return self.scenario.partition("[")[2][:-1]


@dataclass(kw_only=True)
class Result(Evidence, Cell):
    torch: str
    outcome: Outcome
    ok: bool = False
    verdict: str = ""  # why it is red, or what is worth knowing about a green
    message: str = ""  # the failure's signature, which an xfail entry matches
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    traceback: str = ""
    observed: list[str] = field(default_factory=list)
    missed_ops: list[str] = field(default_factory=list)
    xfail: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def environment(self) -> str:
        """The device type and torch's minor release, such as ``cpu@2.13``."""
        release = re.match(r"\d+\.\d+", self.torch)
        return f"{self.device.partition(':')[0]}@{release[0] if release else self.torch}"

    @property
    def key(self) -> tuple[str, str, str, tuple[int, str]]:
        return (self.scenario, self.device, self.torch, mode_order(self.mode))


def first_failing_modes(results: Iterable[Result]) -> dict[tuple[str, str, str], str]:
    """The lowest layer that fails, for each scenario, device and torch that fails at all."""
    first: dict[tuple[str, str, str], str] = {}
    for result in sorted(results, key=lambda result: result.key):
        if result.outcome.fails:
            first.setdefault(result.key[:3], result.mode)
    return first
