"""What compiling costs and gains, as ``bench`` measured it. Times are those of one call, with its backward."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from compile_suite.model.shrunk import Line

FASTER, SLOWER, CANNOT_TELL = "faster", "slower", "cannot tell"

_BUSY = 0.1


@dataclass(kw_only=True)
class Kernel:
    name: str
    share: float  # of the compiled call's time
    in_graph: bool = True
    lines: list[Line] = field(default_factory=list)  # the one that gives it the most work first


@dataclass(kw_only=True)
class Profile:
    """Shares of the compiled call's time. The rest is Python."""

    graphs: float
    outside: float  # operators in no graph
    guards: float
    kernels: list[Kernel] = field(default_factory=list)  # the costliest


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """Two timings can be compared only if these are equal, and so are their machines."""

    threads: int
    backward: bool
    accelerator: str = ""
    inputs: str = ""  # a checksum of the shapes and dtypes of the arguments and weights
    grows: bool = False  # whether the program holds more after each call, as with a cache that it appends to


@dataclass(kw_only=True)
class Cost:
    speedup: float
    speedup_low: float
    speedup_high: float
    seconds: float
    eager_seconds: float
    compile_seconds: float
    warm_compile_seconds: float
    break_even_calls: int | None = None
    peak_bytes: int
    eager_peak_bytes: int
    conditions: Conditions
    pairs: int = 0
    waited: float = 0.0  # the share of the time for which its threads waited for a core
    at_least: float | None = None  # the speed-up that was asked for
    profile: Profile | None = None

    def __post_init__(self) -> None:
        if not all(0 < it < math.inf for it in (self.speedup, self.speedup_low, self.speedup_high, self.seconds)):
            raise ValueError("speed-ups and times must be positive numbers")

    @property
    def speed(self) -> str:
        return FASTER if self.speedup_low > 1 else SLOWER if self.speedup_high < 1 else CANNOT_TELL

    @property
    def was_busy(self) -> bool:
        return self.waited > _BUSY

    def calls_to_earn(self, seconds: float) -> int | None:
        """None unless it is surely faster."""
        gain = self.eager_seconds - self.seconds
        return max(1, math.ceil(seconds / gain)) if self.speed == FASTER and gain > 0 else None
