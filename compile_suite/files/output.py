"""The one way to write a file for the user. It replaces nothing but an earlier file of the same kind."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import sys
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from compile_suite.model.errors import Refusal

_LONGEST_NAME = 255
_HEAD = 4096


@dataclass(frozen=True)
class FileKind:
    name: str  # as in "it is not ..."
    recognises: Callable[[Path], bool]  # whether a file that has content is of this kind
    mode: int = 0o666  # of a new one, before the umask


NEW_FILE = FileKind("a new file", lambda path: False)


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEAD)


def check_output(path: Path, kind: FileKind, inputs: Iterable[Path] = ()) -> None:
    """Raises ``Refusal`` where ``write_output`` would. Call it before the work, so that none is done in vain."""
    try:
        obstacle = _obstacle(path, kind, inputs)
    except OSError as error:
        obstacle = str(error.strerror)
    if obstacle:
        raise Refusal(f"cannot write {path}: {obstacle}")


def write_output(path: Path, content: str | bytes, kind: FileKind) -> None:
    """A link is written through, and a file keeps its mode and owner."""
    check_output(path, kind)
    data = content.encode("utf-8", "backslashreplace") if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    try:
        if descriptor := _standard_stream(path):
            sys.stdout.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif is_stream(path) or (target.exists() and not _can_be_swapped(target)):
            path.write_bytes(data)
        else:
            replace_atomically(target, data, kind.mode)
    except OSError as error:
        raise Refusal(f"cannot write {path}: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Such as a pipe or /dev/stdout, where a second write does not replace the first."""
    return os.path.exists(path) and (not path.is_file() or bool(_standard_stream(path)))


def replace_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """In one step, so that a reader or a kill never meets half of it. By itself it is for our scratch and caches."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, old = path.with_name(f".{uuid.uuid4().hex}.partial"), path.stat() if path.exists() else None
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            if old:
                with contextlib.suppress(OSError):  # only root may give a file away
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            file.write(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _obstacle(path: Path, kind: FileKind, inputs: Iterable[Path]) -> str:
    try:
        found = path.stat()
    except FileNotFoundError:
        target = Path(os.path.realpath(path))
        if max(len(os.fsencode(part)) for part in target.parts) > _LONGEST_NAME:
            return os.strerror(errno.ENAMETOOLONG)
        folder = next(parent for parent in target.parents if parent.exists())
        return "" if os.access(folder, os.W_OK | os.X_OK) else f"{folder} takes no new file"
    if stat.S_ISDIR(found.st_mode) or stat.S_ISBLK(found.st_mode):
        return "it is a folder" if path.is_dir() else "it is a disk"
    if any(os.path.exists(other) and path.samefile(other) for other in inputs):
        return "it is an input of this command"
    if is_stream(path):
        return ""
    if not (found.st_mode & 0o222 and os.access(path, os.W_OK)):  # the second alone would let root through
        return "it is read-only"
    is_blank = not found.st_size and path.resolve().suffix != ".py"  # as from mktemp
    return "" if is_blank or kind.recognises(path) else f"it exists, and is not {kind.name}"


def _can_be_swapped(file: Path) -> bool:
    """A new file would cut its other hard links off, and cannot take the place of one that a container mounts."""
    found = file.stat()
    return found.st_nlink == 1 and found.st_dev == file.parent.stat().st_dev and os.access(file.parent, os.W_OK)


def _standard_stream(path: Path) -> int:
    """The descriptor that the shell has sent to this file, or 0."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return descriptor
    return 0
