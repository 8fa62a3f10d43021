"""The files that ``shrink``, ``hunt`` and ``repro`` name for themselves.

Users edit these, and keep files of their own among them. So each folder has a list of checksums, and a file is replaced
or removed only while it is exactly as we wrote it.
"""

from __future__ import annotations

import glob
import hashlib
import itertools
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path

from compile_suite.files.output import FileKind, check_output, head_of, write_output

_RECORD = ".compile-suite-written"
_CHECKSUMS = FileKind("a list of checksums", lambda path: bool(re.match(rb"[0-9a-f]{64}  ", head_of(path))))
_recording = threading.Lock()


def check_folder(folder: Path) -> None:
    check_output(folder / _RECORD, _CHECKSUMS)


def is_ours(path: Path) -> bool:
    """Whether there is nothing under this name, or else what we last wrote there."""
    if not os.path.lexists(path):
        return True
    return path.is_file() and os.access(path, os.R_OK) and _recorded(path.parent).get(path.name) == _checksum(path)


GENERATED = FileKind("as compile-suite wrote it", is_ours)


def free_name(wanted: Path, inputs: Sequence[Path] = ()) -> Path:
    """``NAME.py``, or else ``NAME-2.py`` and so on: the first whose files, of any suffix, are ours and no input."""

    def is_free(path: Path) -> bool:
        return all(is_ours(it) and it.resolve() not in map(Path.resolve, inputs) for it in _namesakes(path))

    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([wanted], numbered)))


def write_generated(path: Path, content: str | bytes) -> None:
    """A file that is not ours stays as it is."""
    if is_ours(path):
        write_output(path, content, GENERATED)
        note_written(path)


def note_written(path: Path) -> None:
    with _recording:
        recorded = _recorded(path.parent) | {path.name: _checksum(path)}
        lines = [f"{checksum}  {name}\n" for name, checksum in recorded.items() if (path.parent / name).exists()]
        write_output(path.parent / _RECORD, "".join(lines), _CHECKSUMS)


def remove_generated(*paths: Path) -> None:
    for path in filter(is_ours, paths):
        path.unlink(missing_ok=True)


def _namesakes(path: Path) -> list[Path]:
    return [*path.parent.glob(f"{glob.escape(path.stem)}.*")]


def _recorded(folder: Path) -> dict[str, str]:
    lines = (folder / _RECORD).read_text("utf-8", "replace").splitlines() if (folder / _RECORD).exists() else []
    return {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
