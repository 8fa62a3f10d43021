"""One column of the matrix. The table of them is in ``compile_suite.modes``."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compile_suite.model.compiler import UNCOMPILED, Compiler


@dataclass(frozen=True)
class Setup:
    """What an adapter is told of the run that it is made for."""

    compiler: Compiler = UNCOMPILED
    cache: Path = Path()
    logs_operators: bool = False


@dataclass(frozen=True)
class Mode:
    name: str
    adapter: str  # its class, as MODULE:NAME, since only a child may import torch
    compiler: Compiler = UNCOMPILED
    beneath: Mode | None = None  # the layer that it builds on
    arguments: tuple[Any, ...] = field(default=(), compare=False)  # for the adapter, after its setup
    compiles: bool = True
    built_in: bool = True  # otherwise it is the user's backend, and the layer beneath stands in for its baselines
    opt_in: bool = False  # it runs only where it is asked for
    builds_kernels: bool = False  # so it needs a toolchain
    own_generator: Mode | None = None  # the same, but drawing random numbers as it does for users
    as_written: bool = False  # it adds no torch.compile, and runs those of the program
    lazy_imports: tuple[str, ...] = ()  # what its first use would import
    earlier_stages: tuple[str, ...] = ()  # than that of its compiler; they are run to find where a failure begins
    later_stage: str = ""  # a cell that passes is run at this one too
    toolchain: Mode | None = None  # a quicker mode that needs the same one

    @property
    def exports(self) -> bool:
        return bool(self.compiler.stage)

    @property
    def can_be_bisected(self) -> bool:
        """Torch's bisector takes apart only what ``torch.compile`` builds."""
        return self.builds_kernels and not self.exports

    @property
    def waiver(self) -> str:
        waived = ", ".join(self.compiler.owed.waived)
        return waived and f"not compared: {waived}, which {self.name} does not promise"

    def at(self, stage: str) -> Mode:
        """The same mode, at that stage and no other. A mode that does not export has the empty one."""
        compiler, builds = replace(self.compiler, stage=stage), self.builds_kernels and stage == self.compiler.stage
        return replace(self, compiler=compiler, builds_kernels=builds, earlier_stages=(), later_stage="")

    def start(self, cache: Path, logs_operators: bool = False) -> Any:
        """A new adapter, in a child."""
        setup = Setup(self.compiler, cache, logs_operators)
        return pkgutil.resolve_name(self.adapter)(setup, *self.arguments)

    @property
    def is_reference(self) -> bool:
        return self.name == "eager"

    @property
    def layers(self) -> tuple[Mode, ...]:
        """Itself and all that it builds on, the lowest first."""
        return (*(self.beneath.layers if self.beneath else ()), self)
