"""What each value has met on its way, as a float64 run sees it. An excuse holds only for the values that it reaches."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from compile_suite.eager.tensors import storage_of


class Mark(enum.Flag):
    NONE = 0
    NARROW = enum.auto()  # an operator that rounds to 16 bits
    CAST = enum.auto()  # a cast to fewer bits that the program wrote
    OVERFLOW = enum.auto()  # an overflow that the program means: in such a cast, or found by its own check
    SCALAR = enum.auto()  # Python's power of a step count, which a compiler computes in float32
    NUMPY = enum.auto()  # numpy's arithmetic, which no float64 run can follow
    APPROXIMATE = enum.auto()  # a function near its zero, where a vectorised kernel has only an absolute error bound
    CHOSEN = enum.auto()  # the indices that an operator such as ``topk`` chose

    @property
    def may_side_with_float64(self) -> bool:
        """Even where no simulated rounding explains eager, as when a 16-bit sum stalls or a cast underflows."""
        return bool(self & (Mark.NARROW | Mark.CAST)) and Mark.OVERFLOW not in self


class Marks:
    """Marks pass from an operator's inputs to its results."""

    def __init__(self) -> None:
        self.anywhere = Mark.NONE  # what stands in for a value that cannot be followed, such as a Python number
        self.in_this_call = Mark.NONE  # what was met outside any operator, and so may reach all that the call does next
        self._marks: weakref.WeakKeyDictionary[Any, Mark] = weakref.WeakKeyDictionary()

    def of(self, tensor: torch.Tensor) -> Mark:
        storage = storage_of(tensor)
        return self.anywhere if storage is None else self._marks.get(storage, self.anywhere)

    def meet(self, mark: Mark) -> None:
        self.in_this_call |= mark
        self.anywhere |= mark

    def pass_on(self, inputs: Iterable[torch.Tensor], results: Iterable[torch.Tensor], own: Mark = Mark.NONE) -> None:
        marks = own | self.in_this_call
        for storage in map(storage_of, inputs):
            marks |= Mark.NONE if storage is None else self._marks.get(storage, Mark.NONE)
        self.anywhere |= marks
        for storage in map(storage_of, results):
            if storage is not None:
                self._marks[storage] = marks
