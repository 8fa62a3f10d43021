"""A content-addressed store that can only ever save time: a damaged or unwritable entry is a miss."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from compile_suite.files.output import replace_atomically


def cached(folder: Path, key: object, make: Callable[[], bytes]) -> bytes:
    """What ``make`` returns, or returned for the same key. Of several processes, only one makes it."""
    from filelock import FileLock

    name = hashlib.sha256(repr(key).encode()).hexdigest()
    entry = folder / name[:2] / name
    if (content := _read(entry)) is not None:
        with contextlib.suppress(OSError):
            os.utime(entry)  # the limit on the cache's size goes by this
        return content
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # filelock's Timeout is an OSError too
            entry.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(entry.with_suffix(".lock"), timeout=60))
        if (content := _read(entry)) is None:
            content = make()
            with contextlib.suppress(OSError):
                replace_atomically(entry, _checksum(entry, content) + content)
    return content


def _checksum(entry: Path, content: bytes) -> bytes:
    return hashlib.sha256(entry.name.encode() + content).digest()


def _read(entry: Path) -> bytes | None:
    try:
        stored = entry.read_bytes()
    except OSError:
        return None
    return stored[32:] if stored[:32] == _checksum(entry, stored[32:]) else None


def cache_dir() -> Path:
    if chosen := os.environ.get("COMPILE_SUITE_CACHE_DIR"):
        return Path(chosen).absolute()
    inductor = os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
    if Path(inductor).name.startswith("torchinductor_"):  # torch's default, which importing Dynamo exports
        inductor = ""
    parent = inductor or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.path.expanduser(parent)).absolute() / "compile-suite"
