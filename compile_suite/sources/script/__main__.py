"""The script's own process: ``FOLDER CALLS MODULES [-m] SCRIPT [ITS ARGUMENTS]``."""

import os
import sys
import traceback
from pathlib import Path

from compile_suite.sources.script.spool import Spool
from compile_suite.sources.script.starting import Recording, enter_as_python, run_as_main, shown_to_user


def main() -> None:
    folder, most_calls, modules, *command = sys.argv[1:]
    enter_as_python(command)
    Recording(Path(folder), int(most_calls), sys.path[0], dict(os.environ)).begin()
    try:
        run_as_main(command, modules.split())
    except Exception as error:
        Spool(Path(folder)).say("error", type(error).__name__)
        sys.exit("".join(shown_to_user(traceback.TracebackException.from_exception(error)).format()).rstrip())


if __name__ == "__main__":
    main()
