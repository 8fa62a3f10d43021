"""Sends what Python code writes to private copies, so that code which keeps a log or a cache still runs when confined.

This is no guard: what it misses, the kernel or the audit hook refuses. The code has run for real once before, so the
world already holds its effects. That is why making a file or a folder never clashes, and a removal never misses.
"""

from __future__ import annotations

import builtins
import bz2
import contextlib
import errno
import fcntl
import functools
import glob
import io
import itertools
import json
import os
import pathlib
import shutil
import sqlite3
import tarfile
import threading
import tokenize
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import torch
from torch._C._dynamo import eval_frame as frame_evaluation
from torch._dynamo import trace_rules

WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_MOST_COPIED = 64 << 20  # bytes of a file that is opened for an update


class _Within(threading.local):
    overlay = False


def never_compiled(function: Any) -> Any:
    """With all that it calls. ``torch.compiler.disable`` would also change the graph break at a call of it."""
    skip = frame_evaluation._FrameAction.SKIP
    frame_evaluation.set_code_exec_strategy(function.__code__, frame_evaluation._FrameExecStrategy(skip, skip))
    return function


class _Entry:
    """As ``os.DirEntry``, which only the system can make."""

    def __init__(self, folder: Any, name: Any) -> None:
        self.name, self.path = name, os.path.join(folder, name)
        self.stat = functools.partial(os.stat, self.path)
        self.is_symlink, self.is_junction = functools.partial(os.path.islink, self.path), bool

    def __fspath__(self) -> Any:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self.path) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self.path) and (follow_symlinks or not self.is_symlink())


class _Entries(map, contextlib.AbstractContextManager):
    """As the iterator of ``os.scandir``."""

    def close(self, *_: Any) -> None:
        pass

    __exit__ = close


class Overlay:
    """A fork sees the copies of its parent, and makes its own before it changes one."""

    def __init__(self, folder: str, is_writable: Callable[[str], bool], note: Callable[[str, str], None]) -> None:
        self.folder = folder  # for the copies of this process
        self.within = _Within()
        self._is_writable, self._note = is_writable, note
        self._copies: dict[str, str] = {}  # by the real path; where there is nothing, it has been removed
        self._numbers = itertools.count()
        self._shared, self._seen = -1, 0  # the descriptor of the ranks' list of copies, and how far it has been read

    def share(self, folder: str) -> None:
        """With the other ranks of a run, since one often reads what another has written."""
        os.makedirs(folder, exist_ok=True)
        self.folder = folder
        self._shared = os.open(os.path.join(folder, "list"), os.O_RDWR | os.O_CREAT | os.O_APPEND)

    @contextlib.contextmanager
    def _in_turn(self, is_locked: bool) -> Iterator[None]:
        """Two ranks that make one folder or file at once must not each get their own."""
        is_locked &= self._shared >= 0
        if is_locked:
            fcntl.lockf(self._shared, fcntl.LOCK_EX)
        try:
            self._catch_up()
            yield
        finally:
            if is_locked:
                fcntl.lockf(self._shared, fcntl.LOCK_UN)

    def _place_at(self, path: str, copy: str | None) -> None:
        if self._shared < 0:
            return self._apply(path, copy)
        os.write(self._shared, json.dumps([path, copy]).encode() + b"\n")
        self._catch_up()

    def _apply(self, path: str, copy: str | None) -> None:
        self._copies.pop(path, None)
        self._copies.update({path: copy} if copy else {})

    def _catch_up(self) -> None:
        if self._shared >= 0 and (more := os.fstat(self._shared).st_size - self._seen) > 0:
            for line in os.pread(self._shared, more, self._seen).split(b"\n")[:-1]:
                self._seen += len(line) + 1
                self._apply(*json.loads(line))

    def install(self) -> None:
        changing = (os.chmod, os.chown, os.utime, os.truncate)
        ways: list[tuple[Any, int, str, Callable[..., Any]]] = [  # a function, where its path is, and what to do
            *((function, 0, "path", self._read) for function in (os.stat, os.lstat, os.access, os.chdir)),
            (os.listdir, 0, "path", self._list),
            (os.scandir, 0, "path", self._scan),
            *((function, 0, "path", functools.partial(self._change, "change")) for function in changing),
            *((function, 0, "path", self._remove) for function in (os.remove, os.unlink, shutil.rmtree)),
            (os.rmdir, 0, "path", self._remove_empty),
            *((function, 1, "dst", functools.partial(self._change, "make")) for function in (os.link, os.symlink)),
            *((function, 0, "src", self._rename) for function in (os.rename, os.replace)),
            (os.mkdir, 0, "path", self._make_folder),
            (os.open, 0, "path", self._open_descriptor),
            (torch.load, 0, "f", self._read),
            (torch.save, 1, "f", lambda real, path, *_, **__: real(self._to_write(path, keeps=False))),
            (sqlite3.connect, 0, "database", self._open_database),
        ]
        stand_ins = {id(way[0]): self._stand_in(*way) for way in ways}
        trace_rules._disallowed_callable_ids().update(map(id, stand_ins.values()))  # Dynamo skips the real ones too
        stand_ins[id(open)] = opening = self._stand_in_for_open(open)
        trace_rules._builtin_function_ids.add(id(opening))
        holders = [os, io, builtins, shutil, torch, sqlite3, sqlite3.dbapi2, bz2, tarfile, tokenize]
        holders += [getattr(pathlib, "_NormalAccessor", os), getattr(glob, "_StringGlobber", os)]  # of 3.10 and 3.13
        for holder in holders:
            for name, value in [*vars(holder).items()]:
                if stand_in := stand_ins.get(id(value.__func__ if type(value) is staticmethod else value)):
                    setattr(holder, name, staticmethod(stand_in) if isinstance(holder, type) else stand_in)
        numpy.lib._datasource._file_openers._file_openers[None] = opening  # type: ignore[attr-defined]

    def _stand_in(self, real: Any, position: int, keyword: str, way: Callable[..., Any]) -> Any:
        @functools.wraps(real)
        @never_compiled
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            path = args[position] if len(args) > position else kwargs.get(keyword, os.curdir)
            by_descriptor = any(name.endswith("dir_fd") and kwargs[name] is not None for name in kwargs)
            if self.within.overlay or by_descriptor or not isinstance(path, (str, bytes, os.PathLike)):
                return real(*args, **kwargs)
            before, after = args[:position], args[position + 1 :]
            kwargs.pop(keyword, None)

            def call(instead: Any, *rest: Any) -> Any:
                # Unpickling runs the user's code. ``rmtree`` names files by a descriptor, which no hook can follow.
                self.within.overlay = real.__name__ == "rmtree"
                try:
                    return real(*before, instead, *(rest + after[len(rest) :]), **kwargs)
                except OSError as error:
                    error.filename = os.fspath(path) if error.filename == instead else error.filename
                    raise
                finally:
                    self.within.overlay = True

            self.within.overlay = True
            try:
                with self._in_turn(is_locked=real.__name__ in ("mkdir", "open")):
                    return way(call, path, *after, **kwargs)
            finally:
                self.within.overlay = False

        return stand_in

    def _stand_in_for_open(self, real: Any) -> Any:
        @functools.wraps(real)
        @never_compiled
        def stand_in(file: Any, mode: str = "r", *args: Any, opener: Any = None, **kwargs: Any) -> Any:
            if self.within.overlay or not isinstance(file, (str, bytes, os.PathLike)):
                return real(file, mode, *args, opener=opener, **kwargs)
            name, opener = os.fspath(file), opener or functools.partial(os.open, mode=0o666)
            stream = real(os.devnull, mode, *args, opener=lambda _, flags: opener(name, flags), **kwargs)
            binary = getattr(stream, "buffer", stream)
            getattr(binary, "raw", binary).name = name  # a copy's name would differ from run to run
            return stream

        return stand_in

    def _found(self, path: Any) -> Any:
        """Its copy, or its place in a folder that was made here, or else itself."""
        if self._copies:
            whole = inner = _real(path)
            while inner not in self._copies and inner != os.path.dirname(inner):
                inner = os.path.dirname(inner)
            if inner in self._copies:
                return self._copies[inner] + whole[len(inner) :]
        return path

    def _is_free(self, path: Any) -> bool:
        """Whether what stands for the path may be changed as it is."""
        found = self._found(path)
        return self._is_writable(_real(path)) if found is path else found.startswith(self.folder + os.sep)

    def _new_place(self, path: Any) -> str:
        os.makedirs(folder := os.path.join(self.folder, f"{os.getpid()}-{next(self._numbers)}"))
        self._place_at(_real(path), place := os.path.join(folder, os.path.basename(_real(path))))
        return place

    def _take_beneath(self, path: Any) -> dict[str, str]:
        """Forgets the copies within a folder, and returns them by the rest of their paths."""
        whole = _real(path)
        beneath = {it[len(whole) :]: copy for it, copy in self._copies.items() if it.startswith(whole + os.sep)}
        for rest in beneath:
            self._place_at(whole + rest, None)
        return beneath

    def _to_write(self, path: Any, keeps: bool) -> Any:
        old = self._found(path)
        if self._is_free(path):
            return old
        self._note("write", os.fsdecode(path))
        if os.path.isdir(old):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        place = self._new_place(path)
        return shutil.copyfile(old, place) if keeps and os.path.isfile(old) else place

    def _is_large(self, path: Any) -> bool:
        found = self._found(path)
        return not self._is_free(path) and os.path.isfile(found) and os.path.getsize(found) > _MOST_COPIED

    def _read(self, real: Any, path: Any, *_: Any, **__: Any) -> Any:
        return real(self._found(path))

    def _changed_in(self, path: Any) -> dict[str, str]:
        whole = _real(path)
        return {os.path.basename(it): copy for it, copy in self._copies.items() if os.path.dirname(it) == whole}

    def _list(self, real: Any, path: Any, *_: Any, **__: Any) -> list[Any]:
        found, changed = self._found(path), self._changed_in(path)
        if found is path and not changed:
            return real(path)
        names = {*map(os.fsdecode, real(found) if os.path.exists(found) or not changed else ())} - {*changed}
        names |= {name for name, copy in changed.items() if os.path.lexists(copy)}
        return sorted(map(os.fsencode if isinstance(path, bytes) else str, names))

    def _scan(self, real: Any, path: Any, *_: Any, **__: Any) -> Any:
        if self._found(path) is path and not self._changed_in(path):
            return real(path)
        return _Entries(functools.partial(_Entry, path), self._list(os.listdir, path))

    def _remove(self, real: Any, path: Any, *_: Any, **__: Any) -> None:
        if self._is_free(path):
            real(self._found(path))
            self._take_beneath(path)
        else:
            self._hide("remove", path)

    def _remove_empty(self, real: Any, path: Any, *_: Any, **__: Any) -> None:
        if self._is_free(path) or not (os.path.isdir(self._found(path)) and self._list(os.listdir, path)):
            self._remove(real, path)

    def _hide(self, verb: str, path: Any) -> None:
        self._note(verb, os.fsdecode(path))
        if not os.path.islink(path):  # that would hide what it leads to
            self._take_beneath(path)
            self._new_place(path)

    def _change(self, verb: str, real: Any, path: Any, *_: Any, **__: Any) -> Any:
        return real(self._found(path)) if self._is_free(path) else self._note(verb, os.fsdecode(path))

    def _make_folder(self, real: Any, path: Any, *_: Any, **__: Any) -> Any:
        if self._is_free(path):
            return real(self._found(path))
        return None if os.path.isdir(self._found(path)) else real(self._to_write(path, keeps=False))

    def _rename(self, real: Any, source: Any, *target: Any, **kwargs: Any) -> None:
        (destination,), old = target or (kwargs["dst"],), self._found(source)
        if self._is_free(source):
            _move(old, self._for_folder(destination) if os.path.isdir(old) else self._to_write(destination, False))
            moved = self._take_beneath(source)
        else:  # it stays where it is, and is found under the new name
            moved = {"": _real(old), **self._take_beneath(source)} if os.path.lexists(old) else {}
            self._hide("move", source)
            if self._is_free(destination) and os.path.isfile(replaced := self._found(destination)):
                os.remove(replaced)
        for rest, copy in moved.items():
            self._place_at(_real(destination) + rest, copy)

    def _for_folder(self, path: Any) -> Any:
        return self._found(path) if self._is_free(path) else self._new_place(path)

    def _open_descriptor(self, real: Any, path: Any, flags: int, *_: Any, **__: Any) -> int:
        if not flags & WRITING_FLAGS:
            return real(self._found(path))
        keeps = not flags & (os.O_TRUNC | os.O_EXCL)
        if keeps and self._is_large(path):
            if not flags & os.O_APPEND:
                self._note("write", os.fsdecode(path))
                raise PermissionError(errno.EACCES, "it is too large to be copied for a call that is run again", path)
            keeps = False
        return real(self._to_write(path, keeps))

    def _open_database(self, real: Any, path: Any, *_: Any, **__: Any) -> Any:
        """One that is too large can only be read."""
        file, options = database_named(path)
        if not file or self._is_large(file):
            return real(path)
        found = self._found(file) if "mode=ro" in options else self._to_write(file, keeps=True)
        return real(f"file:{urllib.parse.quote(found)}?{options}" if os.fsdecode(path).startswith("file:") else found)


def database_named(name: Any) -> tuple[str, str]:
    """The file of a sqlite database, if it has one, and the options of its URI."""
    file, options = os.fsdecode(name), ""
    if file.startswith("file:"):
        uri = urllib.parse.urlsplit(file)
        file, options = urllib.parse.unquote(uri.path), uri.query
    return "" if file == ":memory:" or "mode=memory" in options else file, options


def _move(old: Any, new: Any) -> None:
    try:
        os.replace(old, new)
    except OSError as error:
        if error.errno != errno.EXDEV:  # Landlock's first version lets nothing move between folders
            raise
        shutil.move(old, new)


def _real(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path))
