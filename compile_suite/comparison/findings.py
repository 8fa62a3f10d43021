"""Reading arrays of numbers side by side, and saying which of their elements offend."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy
import torch

from compile_suite.comparison.trace import CHUNK, Numbers
from compile_suite.model import Kind


@dataclass
class Finding:
    kind: Kind | None  # None where the float64 rule accepted a difference
    detail: str
    actual: complex = 0
    elements: int = 0
    gap: float | None = None
    wants_probes: bool = False  # whether edge probes, or more of them, might excuse it


class Worst:
    """Counts the offending elements, and keeps the one that offends most."""

    def __init__(self) -> None:
        self.count = 0
        self._worst: tuple[float, int, list[complex]] = (-1.0, 0, [])

    def add(self, chunk: int, offending: torch.Tensor, size: torch.Tensor, *columns: torch.Tensor) -> None:
        if count := int(offending.sum()):
            self.count += count
            sizes = size.double().nan_to_num(math.inf, math.inf).masked_fill(~offending, -1)
            index = int(sizes.argmax())
            if sizes[index] > self._worst[0]:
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


def same(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    if first.is_complex():
        return same(first.real, second.real) & same(first.imag, second.imag)
    return (first == second) | (first.isnan() & second.isnan())


def distance(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """Zero where either is not finite."""
    return (first - second).abs().nan_to_num(0, 0, 0)
