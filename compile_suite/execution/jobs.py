"""What the client asks of a child, and what it gets back. No torch."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from compile_suite.authoring import Options
from compile_suite.execution.effects import Effect
from compile_suite.files.secrets import Secrets, known_secrets
from compile_suite.isolation.messages import Request
from compile_suite.model import Evidence, Mode, Origin
from compile_suite.model.comparison import Comparison, Keeping, Rules
from compile_suite.model.rank import Rank
from compile_suite.model.traits import Traits
from compile_suite.model.variation import PLAIN, Variation

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver


@dataclass(frozen=True, kw_only=True)
class Program(abc.ABC):
    """Something to run in every mode. Equal programs on one device share their reference."""

    options: Options = field(default_factory=Options)
    variation: Variation = PLAIN
    confined: bool = False  # whether it was written to run elsewhere, and so may neither write nor send
    early_variables: tuple[tuple[str, str], ...] = ()  # those that it sets before it imports torch
    numpy_draws: tuple[str, ...] = ()  # the functions of numpy.random that eager is to replace, as Dynamo did
    is_exported: bool = False  # whether a mode that exports is to run it, for which it may make other calls
    artifact: str = ""  # a .pt2 file, which such a mode runs in place of an export of its own
    incidental: frozenset[str] = frozenset()  # the paths that are known to differ from run to run
    preset: str = ""  # that of the mode which is to run it; under CUDA graphs less is compared, in eager too
    expects_errors: ClassVar[bool] = False  # whether the body may catch what a region raises
    joins_ranks: ClassVar[bool] = False  # whether it makes its own process group, as a script does
    has_extras: ClassVar[bool] = False  # whether the harness adds calls to the program's own

    @abc.abstractmethod
    def loading(self) -> Request[None]:
        """The imports. Programs with equal requests fork from one process."""

    @abc.abstractmethod
    def body(self, driver: Driver) -> object:
        """The program itself, in the child. What it returns is compared too."""

    @abc.abstractmethod
    def origin(self) -> Origin:
        """What a repro script needs to build it again."""

    def in_mode(self, mode: Mode) -> Program:
        variation, is_exported = self.variation.in_mode(mode), self.is_exported or mode.exports
        return replace(self, variation=variation, is_exported=is_exported, preset=self.preset or mode.compiler.preset)

    def secrets(self) -> Secrets:
        """Those that are known without a run, which may not live to tell its own."""
        return known_secrets()

    def exact_strides(self) -> tuple[str, ...]:
        """The beginnings of the paths of the results whose strides are owed."""
        return ()


@dataclass(frozen=True)
class Surroundings:
    """What fixtures did to the client's process."""

    directory: str
    variables: dict[str, str]
    unset: frozenset[str] = frozenset()

    def lasting(self) -> Surroundings:
        """Without the name of the running test, which is all that should differ between the modes of a program."""
        return replace(self, variables={**self.variables, "PYTEST_CURRENT_TEST": ""})


@dataclass(frozen=True)
class Job:
    """One run of a program."""

    program: Program
    mode: Mode
    device: str
    stem: Path
    cache: Path
    surroundings: Surroundings | None  # None where the run is made in the client's own process
    reference: Path | None = None
    rules: Rules = field(default_factory=Rules)
    dropped: frozenset[str] = frozenset()  # the extra steps to leave out
    draw_seed: int | None = None  # if set, each call draws from a generator of its own
    graph_caches: Path | None = None  # if set, the folder that an earlier run left, in place of an empty one
    stops_early: bool = False  # whether to stop at the first observation that is far from the reference
    depth: int | None = None  # if set, stop after this many observations
    keeping: Keeping = field(default_factory=Keeping)
    home: Path | None = None  # if set, the process goes on from its last job, and keeps its files here
    judges_reference: bool = False  # whether this run is the eager one, and the reference was compiled
    rank: Rank | None = None

    def on(self, rank: Rank) -> Job:
        return replace(
            self,
            rank=rank,
            stem=rank.stem_like(self.stem),
            reference=self.reference and rank.stem_like(self.reference),
            rules=rules_on(rank, self.rules),
            graph_caches=(self.graph_caches or graph_caches_of(self.stem)) / str(rank.number),
        )


def rules_on(rank: Rank, rules: Rules) -> Rules:
    return replace(rules, draws=rules.draws and rank.stem_like(rules.draws))


@dataclass
class Recording:
    skip: str = ""
    stopped: int | None = None  # if it stopped early, after how many observations
    invalid: str = ""
    uncheckable: bool = False  # whether ``invalid`` or ``unexpected`` lies in the program, and not in the machine
    unexpected: str = ""  # an error that the program did not expect, with where it was raised
    call: int = 0  # the call that was invalid or raised unexpectedly
    traceback: str = ""
    evidence: Evidence = field(default_factory=Evidence)
    traits: Traits = field(default_factory=Traits)
    sequence: tuple[int, ...] = ()  # in a process that goes on from its last job: the graphs that ran
    extras: set[int] = field(default_factory=set)  # the calls that the harness added
    made_up: dict[int, str] = field(default_factory=dict)  # what those are that have other inputs than the program's
    failed_extras: dict[str, str] = field(default_factory=dict)  # what any of those, or an added backward, raised
    unchecked: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    calls: int = 0
    backwards: int = 0
    operators: set[str] = field(default_factory=set)  # those that ran eagerly inside a region
    observed: list[str] = field(default_factory=list)
    comparison: Comparison = field(default_factory=Comparison)
    differentiated: dict[str, list[str]] = field(default_factory=dict)
    is_whole: bool = True  # whether it kept every array
    secrets: Secrets = field(default_factory=dict)  # among the variables and arguments that the run had
    effects: list[Effect] = field(default_factory=list)  # that were held back
    exception: BaseException | None = None  # in the client's own process only, for the debugger


def graph_caches_of(stem: Path) -> Path:
    return stem.parent / "inductor"
