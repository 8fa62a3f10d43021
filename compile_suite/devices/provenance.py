"""Where and when this run is made. Results are shared, so it names no host, user, folder, branch or remote."""

from __future__ import annotations

import contextlib
import datetime
import platform
import re
import subprocess
from pathlib import Path

from compile_suite.devices.machine import usable_cores
from compile_suite.files.results import Provenance
from compile_suite.model.version import VERSION


def provenance(project: Path = Path()) -> Provenance:
    commit = _git(project, "rev-parse", "--verify", "HEAD")
    return Provenance(
        date=datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        system=f"{platform.system()} {platform.machine()}",
        processor=_processor(),
        cores=usable_cores(),
        python=platform.python_version(),
        version=VERSION,
        commit=commit,
        dirty=bool(commit and _git(project, "status", "--porcelain", "--untracked-files=no")),
    )


def _git(project: Path, *arguments: str) -> str:
    """Empty outside a repository, and without git. With optional locks, ``status`` would write to the index."""
    command = ["git", "--no-optional-locks", *arguments]
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        ran = subprocess.run(command, cwd=project, capture_output=True, check=True, timeout=30)
        return ran.stdout.decode(errors="replace").strip()
    return ""


def _processor() -> str:
    with contextlib.suppress(OSError):
        if named := re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return named[1]
    return platform.processor()
