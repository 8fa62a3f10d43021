"""Whether the disk has room."""

from __future__ import annotations

import contextlib
import errno
import shutil
from collections.abc import Iterator
from pathlib import Path

from compile_suite.model import Refusal

_RESERVE = 32 << 20  # for the compiler's files, so that a full disk is never taken for its error


def check_room(folder: Path, size: int = 0) -> None:
    """Raises ``OSError`` before the disk is full."""
    if (free := shutil.disk_usage(folder).free) < size + _RESERVE:
        raise OSError(errno.ENOSPC, f"{(size + _RESERVE) >> 20} MiB more are needed, and {free >> 20} MiB are free")


def no_room(error: OSError) -> Refusal:
    return Refusal(f"temporary files cannot be saved: {error.strerror}; set TMPDIR to a place with room")


@contextlib.contextmanager
def refusing_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise no_room(error) from None
