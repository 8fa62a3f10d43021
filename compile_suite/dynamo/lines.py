"""Which lines are the user's."""

from __future__ import annotations

import inspect
import linecache
import os
import re
from collections.abc import Iterable

import torch

from compile_suite.dynamo.breaks import original_name
from compile_suite.files.places import is_harness
from compile_suite.model.shrunk import Line

_FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in (.*)$', re.MULTILINE)
_TORCH, _PYTHON = (os.path.dirname(str(module.__file__)) + os.sep for module in (torch, inspect))


def is_users(file: str) -> bool:
    """A library counts, since its maintainer may be the user."""
    standard = file.startswith(_PYTHON) and "-packages" not in file
    return not (standard or file.startswith(("<", _TORCH)) or is_harness(file))


def users_lines(frames: Iterable[tuple[str, int, str]]) -> tuple[Line, ...]:
    return tuple(
        Line(file=file, number=number, function=original_name(function), text=linecache.getline(file, number).strip())
        for file, number, function in frames
        if is_users(file)
    )


def lines_in(node: torch.fx.Node) -> tuple[Line, ...]:
    """Those that it was traced at, the innermost first."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    return users_lines((file, int(number), function) for file, number, function in frames)
