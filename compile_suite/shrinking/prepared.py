"""A change to the inputs of a listing, and what eager shows of the result. No torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from compile_suite.shrinking.listing import Listing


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
    varying: dict[str, list[int]] = field(default_factory=dict)  # by input, the dimensions that differ between calls
    elements: int = 0  # of the inputs of the largest call
    written: list[list[str] | None] = field(default_factory=list)  # for each call, its inputs as source
