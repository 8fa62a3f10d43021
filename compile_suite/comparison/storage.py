"""Writes the numbers of one run to its file: each distinct array once, and only those that may be needed."""

from __future__ import annotations

import contextlib
import ctypes
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import torch
import xxhash

from compile_suite.comparison.trace import Numbers, Trace
from compile_suite.files.room import check_room
from compile_suite.model import Place
from compile_suite.model.comparison import Keeping

_PIECE = 1 << 20  # elements
_BETWEEN_CHECKS = 1 << 20  # bytes
_SHELVED = 1 << 19  # bytes; a smaller array is written faster than it is linked

Bytes = Callable[[], Iterable[Any]]


class NumberFile:
    def __init__(self, stem: Path, keeping: Keeping, reference: Trace | None, shelf: Path | None = None) -> None:
        """Runs that have the same ``shelf`` write a large array once, and each links to it from its own folder."""
        self.is_whole = True  # whether no array has been passed over
        self.written = 0  # bytes
        self._path, self._only, self._spare = stem.with_suffix(".numbers"), keeping.only, keeping.spare
        self._shelf, self._stream = shelf, list[IO[bytes]]()
        self._checked = 0  # what was written when the disk was last looked at
        self._stored = {numbers.digest: numbers for numbers in reference.arrays()} if reference else {}

    def add_tensor(self, tensor: torch.Tensor, dtype: torch.dtype, place: Place | None) -> Numbers:
        """One with no place takes none of the spare room."""

        def pieces() -> Iterator[Any]:
            for piece in _pieces(tensor) if tensor.numel() else ():
                packed = torch.empty(piece.shape, dtype=dtype, device="cpu").copy_(piece.cpu())
                yield packed.view(-1).view(torch.uint8).numpy().data

        is_packed = type(tensor) is torch.Tensor and tensor.is_cpu and tensor.dtype == dtype and tensor.is_contiguous()
        if is_packed and tensor.numel():  # numpy would leave the program's tensor unable to grow
            read: Bytes = [(ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())].__iter__
        else:
            read = [*pieces()].__iter__ if tensor.numel() <= _PIECE else pieces
        return self._add(read, dtype, tuple(tensor.shape), place)

    def add_float(self, value: float, place: Place) -> Numbers:
        return self._add(lambda: [struct.pack("d", value)], torch.float64, (), place)

    def wants(self, place: Place, size: int) -> bool:
        is_wanted = self._only is None or place in self._only or size <= self._spare
        self.is_whole &= is_wanted
        return is_wanted

    def _add(self, pieces: Bytes, dtype: torch.dtype, shape: tuple[int, ...], place: Place | None) -> Numbers:
        hashing, size = xxhash.xxh3_128(), Numbers(dtype, shape).size
        for piece in pieces():
            hashing.update(piece)
        if equal := self._stored.get(digest := hashing.digest()):
            return Numbers(dtype, shape, digest, equal.file, equal.offset)
        if place and self._only is not None and place not in self._only:
            self._spare -= size
        if self._shelf and size >= _SHELVED:
            file, offset = self._shelved(pieces, size, self._shelf / digest.hex()), 0
        else:
            self._make_room(size)
            self._stream = self._stream or [self._path.open("ab")]
            file, offset = self._path, self._stream[0].tell()
            self._stream[0].writelines(pieces())
        self._stored[digest] = Numbers(dtype, shape, digest, str(file), offset)
        return self._stored[digest]

    def _shelved(self, pieces: Bytes, size: int, shared: Path) -> Path:
        own = self._path.with_name(shared.name)
        try:
            os.link(shared, own)
        except OSError:
            self._make_room(size)
            with own.open("wb") as stream:
                stream.writelines(pieces())
            with contextlib.suppress(OSError):  # another process was first, or the disk has no links
                os.link(own, shared)
        return own

    def _make_room(self, size: int) -> None:
        self.written += size
        if self.written - self._checked > _BETWEEN_CHECKS:
            check_room(self._path.parent, size)
            self._checked = self.written

    def flush(self) -> None:
        """It also closes the file until the next array, since a script may have many calls under way."""
        while self._stream:
            self._stream.pop().close()


def _pieces(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """Views that hold the elements in order. Flattening would copy a strided tensor whole."""
    if tensor.numel() <= _PIECE:
        yield tensor  # a young backend may have no views yet
    elif rows := _PIECE // (tensor.numel() // len(tensor)):
        yield from tensor.split(rows)
    else:
        for row in tensor:
            yield from _pieces(row)
