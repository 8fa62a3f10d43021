"""Which numbers of a run go to disk."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from compile_suite.model.result import Place

MIB = 1 << 20


@dataclass(frozen=True)
class Keeping:
    """By default all of them. A run that has a reference keeps only what that has kept."""

    only: frozenset[Place] | None = None  # if set, the rest is not even read
    spare: int = 0  # bytes for the rest all the same, so that a small run serves other questions too
    portion: int | None = None  # if set, the least size of a portion; what comes after the first gets only a digest


class Extent(NamedTuple):
    """An array that is still to be compared or judged."""

    depth: int  # how many observations a run needs to reach it
    size: int = 0  # in bytes
    digest: bytes = b""


Arrays = dict[Place, Extent]


def first_portion(arrays: Mapping[Place, Extent], size: float) -> Arrays:
    """As many as fit, and at least one that has a size, or no round would get further. Equal ones are stored once."""
    chosen: Arrays = {}
    digests: set[bytes] = set()
    for place, extent in arrays.items():
        size -= extent.size * (extent.digest not in digests)
        if size < 0 and any(it.size for it in chosen.values()):
            break
        chosen[place] = extent
        digests.add(extent.digest)
    return chosen


def depth_of(arrays: Mapping[Place, Extent]) -> int:
    return max((extent.depth for extent in arrays.values()), default=1)
