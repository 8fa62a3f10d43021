"""Starts a script as ``python`` does. Nothing imports torch ahead of it, since it may set variables first."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import multiprocessing.spawn
import os
import runpy
import sys
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from compile_suite.files.places import is_harness
from compile_suite.files.secrets import watching_variables
from compile_suite.recording.watching import Watcher
from compile_suite.sources.script.stopping import prepare_to_stop


@dataclass(frozen=True)
class Recording:
    folder: Path
    most_calls: int  # at 0, the script runs to its end
    home: str  # the folder that the names of its files are relative to
    first_environment: dict[str, str]

    def begin(self) -> None:
        if self.most_calls:
            prepare_to_stop()
        atexit.register(_flush_files)  # the first to be registered is the last to run
        if "torch._dynamo" in sys.modules:  # as in a worker of a fork server
            self._record(sys.modules["torch._dynamo"])
        else:
            sys.meta_path.insert(0, Watcher("torch._dynamo".__eq__, self._record))
        preparation = multiprocessing.spawn.get_preparation_data
        for_worker = {"compile-suite": _Beginning(replace(self, most_calls=0))}
        multiprocessing.spawn.get_preparation_data = lambda name: preparation(name) | for_worker

    def _record(self, dynamo: types.ModuleType) -> None:
        from compile_suite.standalone.interception import intercept

        at_import = dict(os.environ)

        def recorder() -> Any:
            from compile_suite.sources.script.recorder import Recorder

            return Recorder(self.folder, self.most_calls, self.first_environment, at_import)

        intercept(recorder, self.home, is_harness)


@dataclass
class _Beginning:
    """A worker that is spawned, and not forked, begins to record when it unpickles this."""

    recording: Recording

    def __reduce__(self) -> Any:
        return Recording.begin, (self.recording,)


def own_arguments(command: Sequence[str]) -> list[str]:
    """The file or the module, and then its arguments."""
    return [*command[command[0] == "-m" :]]


def enter_as_python(command: Sequence[str]) -> None:
    sys.argv[:] = [command[0], *own_arguments(command)[1:]]
    sys.path[0] = os.getcwd() if command[0] == "-m" else os.path.dirname(os.path.realpath(command[0]))


def run_as_main(command: Sequence[str], imports: Sequence[str] = ()) -> None:
    """``runpy.run_path`` would take the module away again, ahead of threads and ``atexit``."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    with watching_variables():
        for module in imports:
            importlib.import_module(module)
        if command[0] == "-m":
            runpy._run_module_as_main(command[1])  # type: ignore[attr-defined]
        else:
            main.__file__ = script = os.path.abspath(command[0])
            exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))


def shown_to_user(error: traceback.TracebackException) -> traceback.TracebackException:
    error.stack[:] = [frame for frame in error.stack if not is_harness(frame.filename)]
    return error


def _flush_files() -> None:
    """What the recorder holds on to can keep Python from closing a file that the script left open."""
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                found.flush()
