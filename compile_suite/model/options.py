"""Parsers for the option values that the plugin and the command share."""

from __future__ import annotations

import math
import os
import re
from pathlib import Path

from compile_suite.model.errors import Refusal

DEFAULT_TIMEOUT = 300.0
_PROJECT_MARKERS = ("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", ".git")


def parse_timeout(text: str | None) -> float:
    try:
        seconds = DEFAULT_TIMEOUT if text is None else float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise Refusal(f"the timeout must be a positive number of seconds, not {text!r}")
    return seconds


def parse_count(text: str, what: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise Refusal(f"{what} must be a positive whole number, not {text!r}")
    return int(text)


def parse_shard(text: str) -> tuple[int, int]:
    shard = re.fullmatch(r"(\d+)/(\d+)", text)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        raise Refusal(f"a shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(shard[1]), int(shard[2])


def output_file(text: str) -> Path:
    """Checked before the run, so that a long run does not end with nowhere to write."""
    path = Path(text).absolute()
    folder = next(parent for parent in path.parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(path if path.exists() else folder, os.W_OK):
        raise Refusal(f"cannot write {text}: " + ("it is a folder" if path.is_dir() else f"{folder} takes no new file"))
    return path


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
