"""A rank of the script itself, as torchrun starts it: ``FOLDER CALLS SEED MODULES [-m] SCRIPT [ITS ARGUMENTS]``."""

import ctypes
import os
import random
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

from compile_suite.files.places import is_harness
from compile_suite.files.secrets import known_secrets
from compile_suite.model.rank import Rank
from compile_suite.recording.watching import Watcher
from compile_suite.sources.ranked.journal import Journal
from compile_suite.sources.script.starting import enter_as_python, run_as_main, shown_to_user
from compile_suite.sources.script.stopping import prepare_to_stop

_PR_SET_PDEATHSIG = 1


def main() -> None:
    folder, most_calls, first_seed, modules, *command = sys.argv[1:]
    rank = Rank(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), Path(folder))
    if sys.platform == "linux":  # torchrun gives each rank a session of its own, and cannot pass SIGKILL on
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    enter_as_python(command)
    seed, home = int(first_seed) + rank.number, sys.path[0]

    def on_torch(torch: Any) -> None:
        from compile_suite.standalone.optimizers import watch_optimizers
        from compile_suite.standalone.ranks import meet_through

        torch.manual_seed(seed)
        meet_through(rank.meeting)
        watch_optimizers()

    def on_dynamo(_: Any) -> None:
        from compile_suite.standalone.interception import intercept

        def recorder() -> Any:
            from compile_suite.sources.ranked.recorder import Recorder

            return Recorder(rank, int(most_calls))

        intercept(recorder, home, is_harness)

    # Nothing imports torch ahead of the script, which may set variables first. The seed is as random as none.
    random.seed(seed)
    hooks = {"torch": on_torch, "torch._dynamo": on_dynamo, "numpy.random": lambda module: module.seed(seed)}
    sys.meta_path.insert(0, Watcher(hooks.__contains__, lambda module: hooks[module.__name__](module)))
    if int(most_calls):
        prepare_to_stop()
    try:
        run_as_main(command, modules.split())
    except Exception as error:
        shown = "".join(shown_to_user(traceback.TracebackException.from_exception(error)).format()).rstrip()
        Journal(rank.folder).mark(f"error-{rank.number}", (type(error).__name__, str(error), shown))
        sys.exit(shown)
    finally:
        Journal(rank.folder).mark(f"secrets-{rank.number}", known_secrets())


if __name__ == "__main__":
    main()
