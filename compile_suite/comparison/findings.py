"""Reading arrays of numbers side by side, and saying which of their elements offend."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy
import torch

from compile_suite.comparison.trace import CHUNK, Numbers
from compile_suite.model import Kind
from compile_suite.model.comparison import Finding

Array = torch.Tensor | numpy.ndarray


class Worst:
    """Counts the offending elements, and keeps the one that offends most."""

    def __init__(self) -> None:
        self.count = 0
        self._worst: tuple[float, int, list[complex]] = (-1.0, 0, [])

    def add(self, chunk: int, offending: Array, size: Array, *columns: Array) -> None:
        offending, size = numpy.asarray(offending), numpy.asarray(size)
        self.count += (count := int(numpy.count_nonzero(offending)))
        if count and not float(size.max()) <= self._worst[0]:
            sizes = numpy.where(offending, numpy.where(numpy.isnan(size), math.inf, size), -1)
            index = int(sizes.argmax())
            if float(sizes[index]) > self._worst[0]:
                self._worst = (float(sizes[index]), chunk * CHUNK + index, [c[index].item() for c in columns])

    def finding(self, kind: Kind, shape: tuple[int, ...], names: tuple[str, ...], remark: str = "") -> Finding:
        _, flat, values = self._worst
        shown = ", ".join(f"{name} {_shown(value)}" for name, value in zip(names, values, strict=False))
        place = [int(index) for index in numpy.unravel_index(flat, shape)]
        count = f"{self.count} of {math.prod(shape)} elements, worst at {place}: " if shape else ""
        gap = float(abs(values[0] - values[1]))
        return Finding(kind, count + shown + remark, values[1], self.count, gap if math.isfinite(gap) else None)


def _shown(value: complex) -> str:
    return f"{value:.9g}" if isinstance(value, (float, complex)) else str(value)


def side_by_side(*arrays: Numbers) -> Iterator[tuple[int, list[torch.Tensor]]]:
    for number, chunks in enumerate(zip(*(array.tensors() for array in arrays), strict=True)):
        dtype = chunks[0].dtype
        wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
        yield number, [chunk.to(wide) for chunk in chunks]


def in_numpy(*arrays: Numbers) -> Iterator[tuple[int, list[numpy.ndarray]]]:
    """For the tests that every element meets: in 32 bits where that is enough, and with numpy's quicker masks."""
    for number, chunks in enumerate(zip(*(array.tensors() for array in arrays), strict=True)):
        yield number, [_at_least_single(chunk).numpy() for chunk in chunks]


def _at_least_single(chunk: torch.Tensor) -> torch.Tensor:
    if chunk.dtype == torch.complex32:
        return chunk.to(torch.complex64)
    return chunk.float() if chunk.itemsize < 4 else chunk


def same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    if first.is_complex():
        return same(first.real, second.real) & same(first.imag, second.imag)
    return (first == second) | (first.isnan() & second.isnan())


def distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Zero where either is not finite."""
    return (first - second).abs().nan_to_num(0, 0, 0)
