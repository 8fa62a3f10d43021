"""Writes the numbers of one run to its file: each distinct array once, and only those that may be needed."""

from __future__ import annotations

import hashlib
import math
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from compile_suite.comparison.trace import Numbers, Trace
from compile_suite.files.room import check_room
from compile_suite.model import Place
from compile_suite.model.keeping import MIB, Keeping

_PIECE = 1 << 20  # elements

Bytes = Callable[[], Iterable[bytes | memoryview]]


class NumberFile:
    def __init__(self, stem: Path, keeping: Keeping, reference: Trace | None) -> None:
        self.is_whole = True  # whether no array has been passed over
        self.portion = None if keeping.portion is None else FirstPortion(keeping.portion)
        self._path, self._only, self._spare = stem.with_suffix(".numbers"), keeping.only, keeping.spare
        self._stream = self._path.open("wb")
        self._unchecked = 0  # bytes written since the disk was last looked at
        theirs = dict(reference.arrays()) if reference else {}
        self._stored = {numbers.digest: numbers for numbers in theirs.values() if numbers.file}
        self._comparable = {place for place, numbers in theirs.items() if numbers.file} if reference else None

    def add_tensor(self, tensor: torch.Tensor, dtype: torch.dtype, place: Place | None, role: str) -> Numbers:
        """One with no place is always kept."""

        def pieces() -> Iterator[memoryview]:
            for piece in _pieces(tensor) if tensor.numel() else ():
                packed = torch.empty(piece.shape, dtype=dtype, device="cpu").copy_(piece.cpu())
                yield packed.view(-1).view(torch.uint8).numpy().data

        read_once = [*pieces()].__iter__ if tensor.numel() <= _PIECE else pieces
        return self._add(read_once, Numbers(dtype, tuple(tensor.shape)), place, role)

    def add_float(self, value: float, place: Place, role: str) -> Numbers:
        return self._add(lambda: [struct.pack("d", value)], Numbers(torch.float64, ()), place, role)

    def wants(self, place: Place, size: int) -> bool:
        is_wanted = self._only is None or place in self._only or size <= self._spare
        self.is_whole &= is_wanted
        return is_wanted

    def _add(self, pieces: Bytes, numbers: Numbers, place: Place | None, role: str) -> Numbers:
        digest = hashlib.sha1(usedforsecurity=False)
        for piece in pieces():
            digest.update(piece)
        numbers = replace(numbers, digest=digest.digest())
        if equal := self._stored.get(numbers.digest):
            return replace(numbers, file=equal.file, offset=equal.offset)
        if place and not self._makes_room(place, numbers.size, role):
            return numbers
        self._unchecked += numbers.size
        if self._unchecked > MIB:
            check_room(self._path.parent, numbers.size)
            self._unchecked = 0
        numbers = self._stored[numbers.digest] = replace(numbers, file=str(self._path), offset=self._stream.tell())
        self._stream.writelines(pieces())
        return numbers

    def _makes_room(self, place: Place, size: int, role: str) -> bool:
        if self._only is not None:
            self._spare -= size * (place not in self._only)
            return True
        if self._comparable is not None:
            return place in self._comparable
        return self.portion is None or self.portion.admits(size, role)

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()


class FirstPortion:
    """How many bytes of a run are compared at a time, and which arrays are among the first.

    Up to seven runs hold a portion each at one time: two of eager, one of the mode, and four in float64. So a portion
    is one set of gradients, or else a third of the weights, and the disk holds under 8 and under 3 times the weights.
    The weights themselves are not in it. A compiler hardly ever changes them, and then their digests are enough.
    """

    def __init__(self, least: int) -> None:
        self.size, self._for_state, self._taken = least, least, 0
        self._weights: dict[int, torch.Tensor] = {}

    def note_weight(self, tensor: torch.Tensor) -> None:
        self._weights[id(tensor)] = tensor

    def weigh(self) -> None:
        """After the state of each observation."""
        sizes = [(it.numel() * it.itemsize, it.requires_grad) for it in self._weights.values()]
        gradients = sum(size for size, learns in sizes if learns)
        self.size = max(self.size, math.ceil(gradients * 1.05), sum(size for size, _ in sizes) // 3)
        self._weights.clear()

    def admits(self, size: int, role: str) -> bool:
        if role == "state":
            is_admitted = size <= self._for_state
            self._for_state -= size * is_admitted
            return is_admitted
        self.size = max(self.size, size)  # an array is never split
        self._taken += size
        return self._taken <= self.size


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that hold the elements in order. Flattening would copy a strided tensor whole."""
    if tensor.numel() <= _PIECE:
        yield tensor  # a young backend may have no views yet
    elif rows := _PIECE // (tensor.numel() // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from _pieces(row)
