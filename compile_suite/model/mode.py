"""One way to run a program. The table of them is in ``compile_suite.modes``."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compile_suite.modes.adapter import Adapter


@dataclass(frozen=True)
class Setup:
    """What an adapter is told of the run that it is made for."""

    cache: Path
    logs_operators: bool = False
    kernel_pool: Path | None = None


@dataclass(frozen=True)
class Mode:
    name: str
    adapter: Callable[[Setup], Adapter] = field(compare=False)  # called in the child, so it may import torch
    beneath: Mode | None = None  # the layer that it builds on
    compiles: bool = True
    backend: str | None = None  # how a repro script spells it: "" is plain torch, and None has no script
    built_in: bool = True  # otherwise it is the user's backend, and the layer beneath stands in for its baselines
    opt_in: bool = False  # it runs only where a scenario or the command asks for it
    metadata_only: bool = False
    builds_kernels: bool = False  # so it needs a toolchain, and torch's bisector can take it apart
    own_generator: Mode | None = None  # the same, but drawing random numbers as it does for users
    as_written: bool = False  # it adds no torch.compile, and runs those of the program
    options: tuple[str, ...] = ()  # for the user's backend, as KEY=VALUE
    lazy_imports: tuple[str, ...] = ()  # what its first use would import

    @property
    def is_reference(self) -> bool:
        return self.name == "eager"

    @property
    def layers(self) -> tuple[Mode, ...]:
        """Itself and all that it builds on, the lowest first."""
        return (*(self.beneath.layers if self.beneath else ()), self)
