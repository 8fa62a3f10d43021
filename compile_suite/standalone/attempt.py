"""Runs a shrunk script as ``python SCRIPT`` would, and writes down how it ended. It changes no setting of torch's."""

from __future__ import annotations

import argparse
import faulthandler
import json
import runpy
import signal
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch

from compile_suite.standalone.compiler import caching_in
from compile_suite.standalone.runtime import bisect


def _ending(script: str) -> dict[str, Any]:
    """A script's last line is its comparison, so an error from there means that the results differ."""
    sys.argv[:] = [script]
    torch.compiler.reset()
    try:
        with tempfile.TemporaryDirectory() as caches, caching_in(caches):
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script]
        compares = frames and frames[0].lineno == len(Path(script).read_bytes().splitlines())
        print(f"{type(error).__name__}: {error}")
        return {"agrees": False, "error_type": "" if compares else type(error).__name__}
    return {"agrees": True}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("script")
    parser.add_argument("--findings", type=Path, required=True)
    parser.add_argument("--bisect", action="store_true")
    arguments = parser.parse_args()

    def report(**findings: Any) -> None:
        arguments.findings.write_text(json.dumps(findings), "utf-8")

    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)
    if arguments.bisect:
        return report(culprit=bisect(lambda: _ending(arguments.script)["agrees"]))
    print("With compilation turned off:", flush=True)
    with torch.compiler.set_stance("force_eager"):  # a script that fails by itself shows nothing
        if not _ending(arguments.script)["agrees"]:
            return None
    print("As it is:", flush=True)
    report(started=True)
    return report(started=True, **_ending(arguments.script))


if __name__ == "__main__":
    main()
