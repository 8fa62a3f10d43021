"""A content-addressed store that can only ever save time: a damaged or unwritable entry is a miss."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

from compile_suite.model.errors import Refusal
from compile_suite.model.files import write_atomically


def cached(folder: Path, key: object, make: Callable[[], bytes]) -> bytes:
    """What ``make`` returns, or returned for the same key. Of several processes, only one makes it."""
    from filelock import FileLock

    name = hashlib.sha256(repr(key).encode()).hexdigest()
    entry = folder / name[:2] / name
    if (content := _read(entry)) is not None:
        return content
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # filelock's Timeout is an OSError too
            entry.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(entry.with_suffix(".lock"), timeout=60))
        if (content := _read(entry)) is None:
            content = make()
            with contextlib.suppress(Refusal):
                write_atomically(entry, _checksum(entry, content) + content)
    return content


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()


def _read(entry: Path) -> bytes | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(entry, stored[32:]) else None
