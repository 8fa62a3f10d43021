"""Keeps the kernel cache within its size, by removing what was used longest ago."""

from __future__ import annotations

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from compile_suite.model.options import parse_gib

_DEFAULT_GIB = 1.0
_KERNELS = f"kernels/??/{'[0-9a-f]' * 64}"
_TRITONS = f"triton/{'[A-Z2-7]' * 52}"


@contextlib.contextmanager
def kept_small(cache: Path) -> Iterator[None]:
    """Around a run. Triton reads its files some time after it finds them, so only the last run to end removes those."""
    limit = (parse_gib(os.environ.get("COMPILE_SUITE_CACHE_GIB"), "COMPILE_SUITE_CACHE_GIB") or _DEFAULT_GIB) * 2**30
    with contextlib.ExitStack() as held:
        users = None
        with contextlib.suppress(OSError):  # a cache that cannot be written cannot grow
            cache.mkdir(parents=True, exist_ok=True)
            users = held.enter_context((cache / "users.lock").open("a+"))
            fcntl.flock(users, fcntl.LOCK_SH)
        yield
        if users:
            is_last = False
            with contextlib.suppress(OSError):
                fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                is_last = True
            _trim([*cache.glob(_KERNELS), *(cache.glob(_TRITONS) if is_last else ())], limit)


def _trim(entries: list[Path], limit: float) -> None:
    for entry, (_, size) in sorted(((it, _use_and_size(it)) for it in entries), key=lambda it: it[1], reverse=True):
        limit -= size
        if limit < 0:
            shutil.rmtree(entry, ignore_errors=True)  # Triton's are folders
            for file in (entry, entry.with_suffix(".lock")):
                with contextlib.suppress(OSError):
                    file.unlink()


def _use_and_size(entry: Path) -> tuple[float, int]:
    try:
        files = [file.stat() for file in (entry.iterdir() if entry.is_dir() else [entry])]
    except OSError:  # another run has removed it
        return 0, 0
    return max((max(it.st_atime, it.st_mtime) for it in files), default=0), sum(it.st_size for it in files)
