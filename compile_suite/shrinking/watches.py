"""What the runs that watch or alter the original program are told, and what they write down. No torch."""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple, TypeVar

from compile_suite.model.shrunk import Line
from compile_suite.shrinking.listing import Invocation, Listing

Event = TypeVar("Event")


class Reach(Enum):
    """How far a watching run must go."""

    FORWARD = auto()  # to the end of the failing call
    BACKWARD = auto()  # to the next call
    ALL = auto()


@dataclass(frozen=True)
class Watch:
    """Events are written one by one, so that a run which dies leaves all that came before."""

    folder: Path
    call: int
    reach: Reach
    path: str = ""  # of the state that differs
    keeps_backend: bool = False  # whether a listing is compiled by the program's own backend

    def write(self, event: object) -> None:
        with open(self.folder / "events", "ab") as log:
            pickle.dump(event, log)

    def read(self, kind: type[Event]) -> Iterator[Event]:
        with open(self.folder / "events", "a+b") as log:
            log.seek(0)
            while log.peek():
                if isinstance(event := pickle.load(log), kind):
                    yield event


class Traced(NamedTuple):
    listing: Listing


class Recorded(NamedTuple):
    listing: int  # its place among those traced
    begins: bool  # otherwise it adds to the execution before
    call: Invocation
    names: frozenset[str]


class Unsupported(NamedTuple):
    """Where Dynamo was when it raised."""

    call: int
    stack: tuple[Line, ...]


class Changed(NamedTuple):
    """A line at which eager changes the watched state."""

    line: Line


class Digest(NamedTuple):
    """Enough of a tensor to know it again in another run."""

    form: tuple[tuple[int, ...], str, int]  # its shape, its dtype, and how many of its numbers are finite
    total: float  # a weighted sum of those
    magnitude: float

    def is_close_to(self, other: Digest) -> bool:
        return abs(self.total - other.total) <= 1e-6 * self.magnitude


class Computed(NamedTuple):
    digest: Digest
    stack: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Part:
    """A function, or the ``forward`` of one module, that can be put under ``torch.compiler.disable``."""

    name: str  # the function's, or the module's path
    definition: Line | None  # none for a module of torch's own
    last_line: int = 0
    is_module: bool = False

    def holds_any(self, lines: Iterable[Line]) -> bool:
        if not (start := self.definition):
            return False
        same = (it for it in lines if (it.file, it.function) == (start.file, start.function))
        return any(start.number <= line.number <= self.last_line for line in same)


class Weighed(NamedTuple):
    sizes: dict[Part, int]  # how many lines and modules ran inside each


@dataclass(frozen=True)
class Alteration:
    """What a compiled run does otherwise than the original. Eager's reference holds for it all the same."""

    disabled: tuple[Part, ...] = ()
    calls: frozenset[int] | None = None  # only these are compiled
    settings: tuple[tuple[str, object], ...] = ()  # Inductor's


def captured_listings(watch: Watch) -> list[Listing]:
    """The graphs that ran, in the order of their last executions, each with its calls."""
    traced = [event.listing for event in watch.read(Traced)]
    executions: dict[int, list[Recorded]] = {}
    for event in watch.read(Recorded):
        if event.begins:
            executions[event.listing] = [*executions.pop(event.listing, []), event]
        elif earlier := executions.get(event.listing):
            call = replace(earlier[-1].call, files=(*earlier[-1].call.files, *event.call.files))
            earlier[-1] = event._replace(call=call, names=earlier[-1].names | event.names)
    listings = []
    for number, events in executions.items():
        if events := [event for event in events if all(file.exists() for file in event.call.files)]:
            known = set(frozenset.intersection(*(event.names for event in events)))
            for step in traced[number].steps:
                known |= {step.name} if known.issuperset(step.uses) else set()
            listings.append(replace(traced[number].keeping(known), calls=tuple(event.call for event in events)))
    return [listing for listing in listings if listing.steps]
