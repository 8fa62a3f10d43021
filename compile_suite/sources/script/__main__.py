"""The script's own process: ``FOLDER CALLS MODULES FILE.py [ITS ARGUMENTS]``.

Nothing is imported ahead of the script, which may set variables before it imports torch.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import io
import os
import sys
import traceback
import types
from pathlib import Path

from compile_suite.files.secrets import watching_variables
from compile_suite.isolation.stacks import is_harness
from compile_suite.recording.watching import Watcher
from compile_suite.sources.script.stopping import prepare_to_stop


def main() -> None:
    folder, most_calls, modules, *sys.argv[:] = sys.argv[1:]
    environment = dict(os.environ)
    script = os.path.abspath(sys.argv[0])
    sys.path[0] = os.path.dirname(os.path.realpath(script))

    def record(dynamo: types.ModuleType) -> None:
        from compile_suite.sources.script.interception import intercept
        from compile_suite.sources.script.recorder import Recorder

        intercept(Recorder(Path(folder), int(most_calls), environment))

    if int(most_calls):
        prepare_to_stop()
    atexit.register(_flush_files)  # the first to be registered is the last to run
    sys.meta_path.insert(0, Watcher("torch._dynamo".__eq__, record))
    try:
        with watching_variables():
            for module in modules.split():
                importlib.import_module(module)
            _run(script)
    except Exception as error:
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [frame for frame in shown.stack if not is_harness(frame.filename)]
        sys.exit("".join(shown.format()).rstrip())


def _run(script: str) -> None:
    """As ``python FILE.py`` does. ``runpy`` would take the module away again, ahead of threads and ``atexit``."""
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    exec(compile(Path(script).read_bytes(), script, "exec", dont_inherit=True), vars(main))


def _flush_files() -> None:
    """What the recorder holds on to can keep Python from closing a file that the script left open."""
    for found in gc.get_objects():
        if type(found) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                found.flush()


if __name__ == "__main__":
    main()
