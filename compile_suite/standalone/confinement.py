"""Keeps code that is run again, outside the test or job that made it safe, from changing a file or sending anything.

The kernel enforces it, for commands and C libraries too. An audit hook names each effect that is held back, and refuses
those that this system's kernel cannot. The overlay lets ordinary writes succeed all the same.
"""

from __future__ import annotations

import atexit
import contextlib
import errno
import glob
import json
import os
import re
import shutil
import sys
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from typing import Any

from torch._inductor.runtime.cache_dir_utils import default_cache_dir

from compile_suite.standalone.kernel import has_seccomp, landlock_version, restrict_files, restrict_system_calls
from compile_suite.standalone.overlay import WRITING_FLAGS, Overlay, database_named, never_compiled

CONFINEMENT: list[Confinement] = []  # that of this process, if it has one

_COMPILING = ("torch._dynamo.output_graph", "torch._functorch", "torch._inductor", "torch.export.pt2_archive", "triton")
# For each event, what it does and which of its arguments it does that to.
_TO_FILES = {f"os.{name}": ("change", 0) for name in ("chmod", "chown", "utime", "truncate", "setxattr", "removexattr")}
_TO_FILES |= {"os.remove": ("remove", 0), "os.rmdir": ("remove", 0), "os.rename": ("move", 0), "os.link": ("make", 1)}
_TO_FILES |= {"os.symlink": ("make", 1), "os.mkdir": ("make", 0), "open": ("write", 0), "sqlite3.connect": ("write", 0)}
_TO_PEERS = {"socket.connect": ("connect to", 1), "socket.sendto": ("send to", 1), "socket.sendmsg": ("send to", 1)}
_TO_PEERS |= {"socket.getaddrinfo": ("look up", 0), "socket.gethostbyname": ("look up", 0)}
_COMMANDS = ("os.system", "os.exec", "os.posix_spawn", "subprocess.Popen")
_EVENTS = {*_TO_FILES, *_TO_PEERS, *_COMMANDS}
_NEEDS_NO_LOOKUP = re.compile(r"None|localhost|[\d.]*|[\da-f]*:[\da-f:.]*")
_MOST_EFFECTS = 64  # that are noted of one run
# Any other device may be a disk, a terminal or a line to another machine.
_DEVICES = ("null", "zero", "full", "*random", "nvidia*", "nvidia-caps/*", "dri/*", "kfd", "dxg", "accel/*", "neuron*")


class Confinement:
    """Making one confines this process, for good, and all that it starts.

    ``variables`` send other programs' caches to ``caches``, whatever the program's own surroundings say.
    With ``for_ranks``, only the audit hook holds the network until each rank calls ``admit_only_ranks``.
    """

    def __init__(
        self,
        scratch: str,
        caches: Sequence[str] = (),
        variables: Mapping[str, str] | None = None,
        for_ranks: bool = False,
    ) -> None:
        torchs, temporary = default_cache_dir(), os.path.join(scratch, "tmp")  # the first has the precompiled headers
        for folder in (torchs, temporary):
            os.makedirs(folder, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.symlink(torchs, os.path.join(temporary, os.path.basename(torchs)))
        allowed = os.environ.get("COMPILE_SUITE_WRITABLE", "").split(os.pathsep)
        devices = [path for pattern in _DEVICES for path in glob.glob(f"/dev/{pattern}") if not os.path.isdir(path)]
        self._writable = [os.path.realpath(it) for it in (scratch, torchs, *caches, *allowed, *devices) if it]
        self._variables = {"TMPDIR": temporary, "PYTHONDONTWRITEBYTECODE": "1", **(variables or {})}
        self._holds_files, self._holds_network = bool(landlock_version()), has_seccomp() and not for_ranks
        self._overlay = Overlay(os.path.join(scratch, "copies"), self._is_writable, self._note)
        self._journal, self._noted = "", set[str]()
        self._call: Callable[[], int] = int
        os.environ.update(self._variables)
        tempfile.tempdir, sys.dont_write_bytecode = temporary, True
        if self._holds_files:
            restrict_files([*self._writable, *_shared_memory()], ["/proc"])  # CUDA names its threads
        if self._holds_network:
            restrict_system_calls()
        self._overlay.install()
        _pass_tensors_by_value()
        sys.addaudithook(self._hook())
        CONFINEMENT.append(self)

    def begin_run(self, folder: Path, journal: Path, call: Callable[[], int]) -> None:
        """In a fork. Its copies go to the folder, and each effect to the journal, with the number of its call."""
        os.environ.update(self._variables)
        self._overlay.folder, self._journal, self._call = str(folder), str(journal), call

    def admit_only_ranks(self, copies: str) -> None:
        """A filter binds one thread, and those that it starts. So an earlier one is left to connect process groups.

        The ranks of a run see each other's ``copies``.
        """
        self._overlay.share(copies)
        c10d: Any = sys.modules["torch.distributed.distributed_c10d"]
        connector, connect = ThreadPoolExecutor(1), c10d._new_process_group_helper
        connector.submit(int).result()
        c10d._new_process_group_helper = lambda *args, **kwargs: connector.submit(connect, *args, **kwargs).result()
        if has_seccomp():
            restrict_system_calls()
            self._holds_network = True

    def _is_writable(self, path: str) -> bool:
        return any(f"{path}{os.sep}".startswith(it + os.sep) for it in self._writable)

    def _note(self, verb: str, subject: str) -> None:
        if self._journal and len(self._noted) < _MOST_EFFECTS:
            line = json.dumps({"call": self._call(), "action": f"{verb} {subject}", "by_compiler": _is_compiling()})
            if line not in self._noted:
                self._noted.add(line)
                with open(self._journal, "a") as journal:  # at once, since the run may not survive the refusal
                    print(line, file=journal)

    def _hook(self) -> Callable[[str, tuple[Any, ...]], None]:
        @never_compiled
        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS and not self._overlay.within.overlay and (effect := self._effect(event, arguments)):
                verb, subject, is_stopped = effect
                self._note(verb, subject)
                if not is_stopped:
                    raise PermissionError(errno.EACCES, f"code that is run again may not {verb} {subject}")

        return hook

    def _effect(self, event: str, arguments: tuple[Any, ...]) -> tuple[str, str, bool] | None:
        """What is tried, on what, and whether the kernel will stop it."""
        if event in _COMMANDS:
            command = os.fsdecode(arguments[0]).split()
            is_ours = _is_compiling() or (event == "subprocess.Popen" and arguments[1][1:2] == sys.argv[:1])
            return None if is_ours else ("run", "".join(command[:1]), self._holds_files)
        verb, position = (_TO_FILES | _TO_PEERS)[event]
        subject = arguments[position]
        if event in _TO_PEERS:
            peer = ":".join(map(str, subject[:2])) if isinstance(subject, tuple) else str(subject)
            return None if verb == "look up" and _NEEDS_NO_LOOKUP.fullmatch(peer) else (verb, peer, self._holds_network)
        if isinstance(subject, int) or (event == "open" and not arguments[2] & WRITING_FLAGS):
            return None
        path, options = database_named(subject) if event == "sqlite3.connect" else (os.fsdecode(subject), "")
        if not path or "mode=ro" in options:
            return None
        return None if self._is_writable(os.path.realpath(path)) else (verb, path, self._holds_files)


def _is_compiling() -> bool:
    return any(str(frame.f_globals.get("__name__")).startswith(_COMPILING) for frame, _ in traceback.walk_stack(None))


def _pass_tensors_by_value() -> None:
    """Between processes, as from a DataLoader's worker. Torch would share their memory over a socket."""
    reducers = vars(ForkingPickler)["_extra_reducers"]
    for kind in [kind for kind in reducers if kind.__module__.partition(".")[0] == "torch"]:
        del reducers[kind]


def _shared_memory() -> list[str]:
    """A lock of ``multiprocessing`` needs it. But people also keep data there, and then it stays closed."""
    names = os.listdir("/dev/shm") if os.access("/dev/shm", os.R_OK) else []
    return ["/dev/shm"] * all(name.startswith(("sem.", "torch_", "__KMP")) for name in names)


def confine_script(copies_of_ranks: str = "") -> None:
    os.makedirs(default_cache_dir(), exist_ok=True)  # a confined process can still remove a folder from there
    scratch = tempfile.mkdtemp(dir=default_cache_dir())
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    caches = {"TRITON_CACHE_DIR": os.path.join(scratch, "triton"), "TORCHINDUCTOR_CACHE_DIR": scratch}
    confinement = Confinement(scratch, [os.environ.get("REPRO_MEETING", "")], caches, bool(copies_of_ranks))
    if copies_of_ranks:
        confinement.admit_only_ranks(copies_of_ranks)
