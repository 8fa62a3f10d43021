"""The cells of the conformance tiers, and their samples, as plain data."""

from __future__ import annotations

from dataclasses import dataclass, field

OPS, OPS_FULL, MODULES = "ops", "ops-full", "modules"
CONFORMANCE_TIERS = (OPS, OPS_FULL, MODULES)
NETWORKS = "networks"  # the family that stands for them in the default tier
ERRORS, DRAWS = "errors", "draws"


@dataclass(frozen=True)
class Subject:
    """What one row of the matrix checks."""

    family: str
    name: str  # of the operator or module
    dtype: str
    aspect: str = ""  # ERRORS or DRAWS, where it does not compare values
    written: tuple[str, ...] = ()  # its calls as source, if they come from no database
    is_taken: bool = True  # otherwise it was asked for by name, and eager does not take this dtype

    @property
    def scenario(self) -> str:
        return f"{self.family}/{self.name}[{'-'.join(filter(None, [self.dtype, self.aspect]))}]"

    @property
    def tier(self) -> str:
        return "default" if self.family == NETWORKS else self.family


@dataclass(frozen=True)
class Packed:
    """One call, in a form that a process without torch can hand on. ``standalone/samples.py`` unpacks it."""

    name: str
    function: str  # as source
    data: bytes  # its arguments
    settings: tuple[str, ...] = ()  # only samples with equal settings can share a graph
    operators: tuple[str, ...] = ()  # those that eager runs for it, without its backward
    contiguous: bool = False  # whether all its inputs are, so that the strides of its result are owed too
    draws: bool = False  # whether eager draws random numbers for it
    support: str = ""  # of a random operator, the condition that each draw ``x`` must meet


@dataclass
class Plan:
    """The samples of one row."""

    samples: list[Packed]
    options: dict[str, bool] = field(default_factory=dict)  # whether each changes the result of some sample
    unchecked: list[str] = field(default_factory=list)
