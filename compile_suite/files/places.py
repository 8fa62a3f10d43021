"""Where the user's project and code are."""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Sequence
from pathlib import Path

_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", ".git")
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


def is_harness(file: str) -> bool:
    return file.startswith(_PACKAGE) and not file.startswith(f"{_PACKAGE}scenarios")


def project_root(directory: Path, arguments: list[str]) -> Path:
    """What scenario names are relative to, and where ``baselines`` is.

    pytest's rootdir will not do: it moves when the value of an option happens to be an existing path.
    """
    paths = [Path(os.path.abspath(directory / argument.partition("::")[0])) for argument in arguments]
    folders = [path if path.is_dir() else path.parent for path in paths if os.path.exists(path)]
    start = Path(os.path.commonpath(folders)) if folders else directory
    for folder in (start, *start.parents):
        if any((folder / marker).exists() for marker in _PROJECT_MARKERS):
            return folder
    return directory if start.is_relative_to(directory) else start


def baselines_folder(given: str | None, paths: Sequence[str] = ()) -> Path:
    """The one that ``--baselines`` names, or else that of the project which holds these paths."""
    return Path(given or project_root(Path.cwd(), [*paths]) / "baselines")


def user_paths(path: list[str]) -> list[str]:
    """The entries of ``sys.path`` that hold the user's own code, rather than Python's, pip's or this package."""
    foreign = (sys.prefix, sys.base_prefix, site.getusersitepackages())
    ours = str(Path(__file__).parents[2])
    return [entry for entry in map(os.path.abspath, path) if not entry.startswith(foreign) and entry != ours]
