"""``compare``: the same scenarios on two torch releases, and the diff."""

from __future__ import annotations

import argparse
import re
import shutil
from importlib import metadata
from pathlib import Path

from compile_suite.caches.store import cache_dir
from compile_suite.cli import environments
from compile_suite.cli.results import diff_files
from compile_suite.model import Refusal


def _python(torch: str, extras: list[str]) -> str | Path:
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", torch):
        if not (python := shutil.which(torch)):
            raise Refusal(f"{torch!r} is neither a torch release such as 2.13.0 nor a Python executable")
        return python
    ours = [line for line in metadata.requires("compile-suite") or [] if "extra ==" not in line]
    local = [
        word for extra in extras for word in (["-e", str(Path(extra).resolve())] if Path(extra).is_dir() else [extra])
    ]
    pin = f"torch=={torch}" + (".*" if torch.count(".") == 1 else "")
    return environments.ensure(cache_dir() / "environments" / f"torch{torch}", [pin, *ours, *local])


def compare_command(arguments: argparse.Namespace) -> int:
    pythons = {side: _python(getattr(arguments, side), arguments.extras) for side in ("old", "new")}
    files = []
    for side, python in pythons.items():
        files.append(Path(f"compile-suite-{side}.json"))
        # Red cells are no reason to stop: the diff is about outcomes, and needs no baseline.
        quiet = ["-qq", "--tb=no", "--no-summary"]
        print(f"running on {getattr(arguments, side)}; an F may only mean that there is no baseline")
        if environments.run_with(python, ["run", *quiet, *arguments.rest, f"--json={files[-1]}"]) not in (0, 1):
            raise Refusal(f"the run on {getattr(arguments, side)} could not be made")
    print(f"\nresults: {files[0]}, {files[1]}")
    return diff_files(*files)
