"""Writes the numbers of one run to its file: each distinct array once, and only those that may be needed."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from compile_suite.comparison.trace import Numbers, Trace
from compile_suite.files.room import check_room
from compile_suite.model import Place
from compile_suite.model.comparison import Keeping

_PIECE = 1 << 20  # elements
_BETWEEN_CHECKS = 1 << 20  # bytes

Bytes = Callable[[], Iterable[bytes | memoryview]]


class NumberFile:
    def __init__(self, stem: Path, keeping: Keeping, reference: Trace | None) -> None:
        self.is_whole = True  # whether no array has been passed over
        self._path, self._only, self._spare = stem.with_suffix(".numbers"), keeping.only, keeping.spare
        self._stream = self._path.open("wb")
        self._unchecked = 0  # bytes written since the disk was last looked at
        self._stored = {numbers.digest: numbers for numbers in reference.arrays()} if reference else {}

    def add_tensor(self, tensor: torch.Tensor, dtype: torch.dtype, place: Place | None) -> Numbers:
        """One with no place takes none of the spare room."""

        def pieces() -> Iterator[memoryview]:
            for piece in _pieces(tensor) if tensor.numel() else ():
                packed = torch.empty(piece.shape, dtype=dtype, device="cpu").copy_(piece.cpu())
                yield packed.view(-1).view(torch.uint8).numpy().data

        read_once = [*pieces()].__iter__ if tensor.numel() <= _PIECE else pieces
        return self._add(read_once, Numbers(dtype, tuple(tensor.shape)), place)

    def add_float(self, value: float, place: Place) -> Numbers:
        return self._add(lambda: [struct.pack("d", value)], Numbers(torch.float64, ()), place)

    def wants(self, place: Place, size: int) -> bool:
        is_wanted = self._only is None or place in self._only or size <= self._spare
        self.is_whole &= is_wanted
        return is_wanted

    def _add(self, pieces: Bytes, numbers: Numbers, place: Place | None) -> Numbers:
        digest = hashlib.sha1(usedforsecurity=False)
        for piece in pieces():
            digest.update(piece)
        numbers = replace(numbers, digest=digest.digest())
        if equal := self._stored.get(numbers.digest):
            return replace(numbers, file=equal.file, offset=equal.offset)
        if place and self._only is not None and place not in self._only:
            self._spare -= numbers.size
        self._unchecked += numbers.size
        if self._unchecked > _BETWEEN_CHECKS:
            check_room(self._path.parent, numbers.size)
            self._unchecked = 0
        numbers = self._stored[numbers.digest] = replace(numbers, file=str(self._path), offset=self._stream.tell())
        self._stream.writelines(pieces())
        return numbers

    def flush(self) -> None:
        self._stream.flush()

    def close(self) -> None:
        self._stream.close()


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that hold the elements in order. Flattening would copy a strided tensor whole."""
    if tensor.numel() <= _PIECE:
        yield tensor  # a young backend may have no views yet
    elif rows := _PIECE // (tensor.numel() // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from _pieces(row)
