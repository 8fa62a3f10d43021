"""All that the rest of the package may ask about where a program comes from."""

from __future__ import annotations

import abc
import shlex
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.model import Cell, Mode, Origin, Policy, Refusal, Result
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written

ItsOrigin = TypeVar("ItsOrigin", bound=Origin)
CARRIES_DATA = (
    "it carries your program's own data: weights, batches, and any token that the calls' objects hold; "
    "share it only where you may share those"
)


@dataclass(frozen=True, kw_only=True)
class Source(Program, Generic[ItsOrigin]):
    """A subclass is one source, and each instance one of its programs.

    An instance is pickled for the child, and its class is imported by the client. So only ``body``, and the function
    that ``loading`` names, may import torch.
    """

    name: ClassVar[str]
    policy: ClassVar[Policy]
    origin_type: ClassVar[type[Origin]]

    scenario: str
    family: str

    @abc.abstractmethod
    def origin(self) -> ItsOrigin: ...

    @abc.abstractmethod
    def rerun(self, mode: Mode, device: str) -> list[str]:
        """The command that runs this one cell again."""

    @classmethod
    @abc.abstractmethod
    def write_out(cls, origin: ItsOrigin, focus: Focus) -> Written:
        """Raises ``Refusal`` where the program has no written form."""

    @classmethod
    def restored(cls, cell: Cell, origin: ItsOrigin) -> Source[ItsOrigin]:
        """The program of a stored failure, without its options and variation. Raises ``Refusal`` if there is none."""
        raise Refusal(f"a program from {cls.name!r} cannot be run from a results file")

    @classmethod
    def is_the_users(cls, origin: ItsOrigin) -> bool:
        """Whether the tensors that it computes with may be somebody's weights or batches."""
        return True

    @classmethod
    def shrink_command(cls, cell: Cell, results: str) -> str:
        """What to type to shrink a failing cell, given the name of its results file if it has one."""
        if not results:
            return "run it again with --json results.json, and then compile-suite shrink results.json --out shrunk"
        return shlex.join(["compile-suite", "shrink", results, "--out", "shrunk"])

    def choosing(self, mode: Mode) -> list[str]:
        """The options of a rerun command that choose the column, without their dashes."""
        options = [f"backend-option={option}" for option in mode.compiler.options]
        varied = ["forward-only"] * self.variation.forward_only + [
            f"vary={self.variation.vary}"
        ] * self.variation.is_added
        return [f"mode={mode.name}", *options, *varied]

    def check(self, engine: Engine, mode: Mode, device: str) -> Result:
        """Raises ``Refusal`` if the program cannot be loaded."""
        return engine.run(self.cell(mode, device), self)

    def cell(self, mode: Mode, device: str) -> Cell:
        return Cell(
            scenario=self.scenario,
            mode=mode.name,
            device=device,
            variation=self.variation.name,
            backend_options=list(mode.compiler.options),
            ranks=self.options.ranks,
            family=self.family,
            source=self.name,
            rerun=shlex.join(self.rerun(mode, device)),
            links=list(self.options.links),
        )
