"""What the client asks of a process that times, and what it gets back. No torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from compile_suite.model import Mode
from compile_suite.sources.check import CheckTarget
from compile_suite.timing.intervals import Pair


@dataclass(frozen=True)
class Plan:
    target: CheckTarget
    mode: Mode
    device: str
    compiles_itself: bool  # whether it calls torch.compile, which eager must then ignore


class Sample(NamedTuple):
    pairs: list[Pair]
    seconds: float
    waited: float  # seconds for which a thread waited for a core
    compile_seconds: float  # so far, since a late call may recompile
