"""A listing as a program for the engine, and what a child says of a smaller one. No torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from compile_suite.execution.jobs import Program
from compile_suite.isolation.messages import Request
from compile_suite.model import Origin
from compile_suite.shrinking.listing import Listing

if TYPE_CHECKING:
    from compile_suite.execution.driver import RecordingDriver


class Cut(NamedTuple):
    """Of every dimension with this size, only a part."""

    size: int
    start: int
    length: int


@dataclass(frozen=True)
class Edit:
    """A change to all inputs."""

    detach: bool = False  # none needs gradients
    compact: bool = False  # each is contiguous, in a storage of its own
    cut: Cut | None = None
    rounds: bool = False  # floats keep one decimal


@dataclass(frozen=True)
class Form:
    """What eager showed of a value, in the last call."""

    shape: tuple[int, ...] | None = None  # of a tensor
    dtype: str = ""
    memory: frozenset[int] = frozenset()  # the storages that hold it
    writes: frozenset[int] = frozenset()  # and those that its step writes to

    def is_like(self, other: Form) -> bool:
        return self.shape is not None and (self.shape, self.dtype) == (other.shape, other.dtype)


@dataclass
class Prepared:
    """A listing whose inputs are on disk, and which eager has run."""

    listing: Listing
    forms: dict[str, Form] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)  # for each call, the class that eager raises, as source
    raising: str = ""  # the step that raises in the last call
    draws: bool = False
    compact: bool = True
    needs_gradients: bool = False
    sizes: set[int] = field(default_factory=set)  # of the inputs' dimensions
    elements: int = 0  # of the inputs of the largest call
    written: list[list[str] | None] = field(default_factory=list)  # for each call, its inputs as source


@dataclass(frozen=True, kw_only=True)
class Candidate(Program):
    expects_errors = True

    listing: Listing
    imports: Request[None]  # those of the original, which may register operators

    def loading(self) -> Request[None]:
        return self.imports

    def body(self, driver: RecordingDriver) -> None:
        from compile_suite.shrinking.running import call_listing

        call_listing(driver, self.listing)

    def origin(self) -> Origin:
        return Origin()


def prepare(parent: Listing, child: Listing, edit: Edit, folder: Path) -> Prepared | None:
    from compile_suite.shrinking import running

    return running.prepare(parent, child, edit, folder)
