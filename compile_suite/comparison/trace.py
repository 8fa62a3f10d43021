"""What one run showed. Numbers live in a file and are read in chunks, so a large tensor costs no memory."""

from __future__ import annotations

import io
import math
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch

from compile_suite.eager.marks import Mark
from compile_suite.model import Place
from compile_suite.model.point import Point

CHUNK = 1 << 15  # elements; the arrays of several runs then fit the processor's cache


@dataclass(frozen=True)
class Numbers:
    dtype: torch.dtype
    shape: tuple[int, ...]
    digest: bytes = b""
    file: str = ""
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def tensors(self) -> Iterator[torch.Tensor]:
        count, size = math.prod(self.shape), self.dtype.itemsize
        with io.FileIO(self.file) if count else io.BytesIO() as stream:  # confined, ``open`` is slow
            stream.seek(self.offset)
            for start in range(0, count, CHUNK):
                stream.readinto(chunk := bytearray(min(CHUNK, count - start) * size))
                yield torch.frombuffer(chunk, dtype=self.dtype)


class Placement(NamedTuple):
    """Where a view begins in the tensor that it shares storage with. That has a meaning only for given strides."""

    strides: tuple[object, object]
    offset: int  # in bytes


class Candidates(NamedTuple):
    """What a tensor of indices chose among. ``Choice`` in eager/steps.py has the meaning of each part."""

    keys: Numbers
    rows: Numbers
    margins: Numbers


class Float64Runs(NamedTuple):
    """One array, as the float64 runs have it."""

    exact: Numbers
    marks: Mark
    is_sampled: bool  # whether runs with simulated rounding were made; one that took another path has no array
    samples: tuple[Numbers, ...]
    probes: tuple[Numbers, ...]  # in pairs, pushed in opposite ways
    with_casts: Numbers | None
    candidates: Candidates | None


@dataclass
class Node:
    """One value inside an observation."""

    role: str  # "output", "state" or "gradient"
    parent: str
    root: str
    facts: dict[str, object] = field(default_factory=dict)  # compared exactly, in this order
    numbers: Numbers | None = None
    uncompared: str = ""  # why the contents cannot be compared
    incidental: bool = False  # it may differ by design, which is then only a note
    related: Place | None = None  # the earlier value that it is, or shares storage with
    failed: bool = False  # its contents are uncompared since reading them raised
    listed: bool = True  # whether a baseline counts it; baselines of format 1 know nothing of the others
    placement: Placement | None = None
    overlaps: list[str] = field(default_factory=list)  # for a gradient, the other tensors in its memory
    drawn: bool = False  # whether it depends on a region's random numbers, in a run that follows them
    whole: int | None = None  # of a Python integer or boolean
    candidates: Candidates | None = None  # of indices, in the float64 run
    marks: Mark = Mark.NONE  # likewise
    data: bool = False  # though incidental, its numbers are the program's, and must agree if both runs have them
    is_kept: bool = True  # of a tensor: whether a mode without Python effects shows its state there


@dataclass
class Raised:
    types: list[str]  # the class and its bases
    message: str
    traceback: str
    by_compiler: bool
    limit: str = ""  # the known limit of torch that it comes from
    site: str = ""  # where the compiler failed

    @property
    def name(self) -> str:
        return self.types[0].rpartition(".")[2]

    @property
    def is_exhaustion(self) -> bool:
        return any(name.endswith("MemoryError") for name in self.types)

    def __str__(self) -> str:
        return self.name + (f": {self.message}" if self.message else "")


@dataclass
class Observation:
    point: Point
    nodes: dict[str, Node] = field(default_factory=dict)
    raised: Raised | None = None
    drawn: bool = False  # whether a region's random numbers have reached Python by now

    @property
    def label(self) -> str:
        return self.point.label

    def add_to_saved(self, stem: Path) -> None:
        with stem.with_suffix(".trace").open("ab") as stream:
            stream.write(pickle.dumps(self))


@dataclass
class Trace:
    observations: list[Observation] = field(default_factory=list)
    differentiated: dict[str, list[str]] = field(default_factory=dict)  # the outputs that each backward began at
    flips: dict[str, set[int]] | None = None  # in a float64 run, as ``Steps`` noted them
    ties: dict[int, set[int]] = field(default_factory=dict)  # likewise
    rankings: set[tuple[int, ...]] = field(default_factory=set)  # likewise
    stopped: bool = False  # on purpose, before the program's end

    def arrays(self) -> Iterator[Numbers]:
        return (node.numbers for step in self.observations for node in step.nodes.values() if node.numbers)

    def save(self, stem: Path) -> None:
        stem.with_suffix(".trace").write_bytes(pickle.dumps(self))

    @staticmethod
    def load(stem: Path) -> Trace:
        with stem.with_suffix(".trace").open("rb") as stream:
            trace: Trace = pickle.load(stream)
            while stream.peek(1):
                trace.observations.append(pickle.load(stream))
        return trace
