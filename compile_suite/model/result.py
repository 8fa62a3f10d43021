"""A cell, and what running it showed."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from compile_suite.model.cost import Cost
from compile_suite.model.outcome import Kind, Outcome
from compile_suite.model.point import END, Point
from compile_suite.model.rank import named
from compile_suite.model.shrunk import Line, Shrunk
from compile_suite.model.signature import Signature
from compile_suite.model.variation import column_name

Row = tuple[str, str, str, str]  # what the modes of one program have in common


@dataclass(frozen=True, kw_only=True)
class Place:
    where: str  # the observation, such as "call 2"
    path: str  # a Python expression for the value
    point: Point = field(default=END, compare=False)  # the same observation, as data

    @staticmethod
    def at(point: Point, path: str) -> Place:
        return Place(where=point.label, path=path, point=point)


@dataclass(kw_only=True)
class Difference:
    """``detail`` is for people. Code reads the other fields."""

    kind: Kind
    where: str
    path: str
    detail: str
    red: bool = True
    point: Point = END  # ``where``, as data
    call: int = 0  # the number of the region's call, where the observation belongs to one
    root: str = ""  # the name that the path starts from, such as "out"
    error_type: str = ""  # the class that the mode raised
    raised_in: str = ""  # and where, if the compiler failed, as FILE:FUNCTION
    elements: int = 0  # how many numbers differ
    gap: float | None = None  # by how much the worst of them does, if that is finite
    related: list[Place] = field(default_factory=list)  # what it is, or shares storage with, in either run
    none_in_eager: bool = False  # whether eager has None where the mode has a value
    limit: str = ""  # the known limit of torch that it comes from
    ranks: list[int] = field(default_factory=list)  # that have it; the other fields are those of the first

    @property
    def heading(self) -> str:
        where = f"{self.where} on {named(self.ranks)}" if self.ranks else self.where
        return f"{self.kind} at {', '.join(part for part in (where, self.path) if part)}:"

    @property
    def subject(self) -> tuple[Kind, str, str]:
        """Wrong state stays wrong in every later observation, so only the first difference of a subject is kept."""
        return self.kind, self.path, self.limit

    @property
    def signature(self) -> Signature:
        return Signature(
            outcome=self.kind.outcome, kind=self.kind, where=self.where, path=self.path, error_type=self.error_type
        )

    def __str__(self) -> str:
        return f"{self.heading} {self.detail}"


@dataclass(kw_only=True)
class GraphBreak:
    id: str
    reason: str
    function: str
    file: str
    line: int
    package: str = ""  # the package whose code could not be traced
    via: str = field(default="", compare=False)  # of a break in a library: the user's FILE:LINE that led there
    call: int = field(default=0, compare=False)  # the first that met it
    test: str = field(default="", compare=False)  # in replay, the one that made this call

    @property
    def link(self) -> str:
        """Torch's page for this kind of break."""
        return f"https://meta-pytorch.github.io/compile-graph-break-site/gb/{self.id}.html" if self.id else ""

    def __str__(self) -> str:
        what = f"{self.reason} ({self.id + ' ' if self.id else ''}in {self.function})"
        return f"{self.file}:{self.line}: {what}" + f", reached from {self.via}" * bool(self.via)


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
    forward_ops: list[str] = field(default_factory=list)  # the ATen overloads that AOTAutograd handed to the backend
    decomposed_ops: list[str] = field(default_factory=list)  # those of them that its table replaced by others
    backward_ops: list[str] = field(default_factory=list)
    uses_inductor: bool = False
    reached_backend: bool = False  # whether it was handed a graph, whatever became of that
    delegated_to: list[str] = field(default_factory=list)  # to what a user's backend handed work back
    delegated_ops: list[str] = field(default_factory=list)
    passed_through: list[str] = field(default_factory=list)  # all that eager ran inside its graphs, conversions too
    custom_ops: list[str] = field(default_factory=list)  # in Dynamo's graphs
    numpy_draws: list[str] = field(default_factory=list)  # the functions of numpy.random in them


@dataclass(kw_only=True)
class Sample:
    """Which of the recorded calls a cell checked. The lists hold pairs of checksums, which a ratchet compares."""

    seen: int = 0
    checked: int = 0
    tests: list[str] = field(default_factory=list)  # of each checked call: its test and input, and its way
    witnesses: list[str] = field(default_factory=list)  # the same of every call, up to a cap
    code: list[str] = field(default_factory=list)  # of each function that the checked calls ran: its name, and its text


@dataclass(kw_only=True)
class Cell:
    scenario: str
    mode: str
    device: str
    variation: str = ""
    backend_options: list[str] = field(default_factory=list)  # as KEY=VALUE
    ranks: int = 0  # none where there is no process group of ours
    family: str = ""
    source: str = "scenario"  # a name in the table of sources
    rerun: str = ""
    links: list[str] = field(default_factory=list)
    origin: dict[str, Any] = field(default_factory=dict)  # of a failure: its source's Origin, as it is stored

    @property
    def column(self) -> str:
        return column_name(self.mode, self.variation)

    @property
    def function(self) -> str:
        return self.scenario.partition("[")[0]

    @property
    def variant(self) -> str:
        return self.scenario.partition("[")[2][:-1]


@dataclass(kw_only=True)
class Result(Evidence, Cell):
    REQUIRED = ("scenario", "mode", "device", "torch", "outcome", "ok", "graphs", "escaped_ops")  # in a file

    torch: str
    outcome: Outcome
    ok: bool = False
    verdict: str = ""  # why it is red, or what is worth knowing about a green
    message: str = ""  # for people, and for the pattern of an xfail entry
    signature: Signature | None = None  # of a failure
    call: int = 0  # the call of the region that went wrong, if one did
    stage: str = ""  # of a failure in a mode that exports: where it begins
    lines: list[Line] = field(default_factory=list)  # and the user's lines behind an error, the innermost first
    differences: list[Difference] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)  # the notes that say what a green does not cover
    excuses: list[str] = field(default_factory=list)  # for the differences that were seen, and are no faults
    unrecorded: bool = False  # its baseline knows nothing of this device and release, so no drift can fail it
    uncheckable: bool = False  # invalid for what the program is, and not for a failure of the harness or machine
    beneath: dict[str, Outcome] = field(default_factory=dict)  # of a failure: lower layers, up to the first that fails
    inherits: dict[str, str] = field(default_factory=dict)  # the mode and message of torch's layer that fails alike
    replaced_settings: list[str] = field(default_factory=list)  # of the program's own calls of torch.compile
    compiles_itself: bool = False  # whether it makes any such call
    calls: int = 0  # how many calls of a region were compared
    backwards: int = 0  # and how many backward passes that the harness itself began
    sample: Sample | None = None  # where the calls were recorded
    samples: int = 0  # in a conformance cell, how many were compared
    samples_left: int = 0  # how many were not, since too many others timed out
    options: dict[str, bool] = field(default_factory=dict)  # of its operator: whether each changes a sample's result
    sample_name: str = ""  # and in each of its failures, which one that is
    failures: list[Result] = field(default_factory=list)  # each failing sample, alone or with those that it needs
    traceback: str = ""
    observed: list[str] = field(default_factory=list)
    missed_ops: list[str] = field(default_factory=list)
    xfail: dict[str, str] = field(default_factory=dict)
    shrunk: Shrunk | None = None
    cost: Cost | None = None
    secrets: dict[str, str] = field(default_factory=dict)  # that its text quotes; a shared file has none
    private_key: str = ""  # under which the private file has the cell whole
    seconds: float = 0.0

    @property
    def environment(self) -> str:
        """The device type and torch's minor release, such as ``cpu@2.13``."""
        release = re.match(r"\d+\.\d+", self.torch)
        return f"{self.device.partition(':')[0]}@{release[0] if release else self.torch}"

    @property
    def row(self) -> Row:
        return (self.scenario, self.device, self.torch, self.variation)

    @property
    def limits(self) -> list[str]:
        """The known limits of torch that a variation met, if nothing else is wrong."""
        met = {difference.limit for difference in self.differences if difference.red}
        return sorted(met) if self.variation and self.outcome.fails and all(met) else []

    @property
    def faults(self) -> list[Difference]:
        """The differences that make it fail. A scenario's assertion that fails after one only repeats it."""
        red = [found for found in self.differences if found.red and not found.limit]
        return red[:1] + [it for it in red[1:] if (it.point, it.error_type) != (END, "AssertionError")]

    @property
    def kinds(self) -> list[str]:
        return sorted({str(found.kind) for found in self.faults})

    @property
    def is_delegated(self) -> bool:
        return self.outcome is Outcome.PASS and bool(self.delegated_to)

    @property
    def is_misregistered(self) -> bool:
        """Whether it fails first for a custom operator's registration, in which no compiler has a part."""
        return bool(self.signature and self.signature.kind is Kind.REGISTRATION)

    @property
    def parts(self) -> list[Result]:
        """What must each be explained: its failing samples, or else itself."""
        return self.failures or [self]

    def fails_within(self, other: Result) -> bool:
        """Whether the other fails in the same way, and in every place that this one does."""

        def places(result: Result) -> set[Signature]:
            return {found.signature for found in result.differences if found.red}

        alike = (self.outcome, self.signature, self.missed_ops) == (other.outcome, other.signature, other.missed_ops)
        return alike and places(self) <= places(other)

    def leave_unchecked(self, *notes: str) -> None:
        self.notes += notes
        self.unchecked += notes

    @property
    def first_difference(self) -> Difference | None:
        return next((difference for difference in self.differences if difference.red), None)
