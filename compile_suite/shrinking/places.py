"""Which lines are the user's, and what the modules of a call are named."""

from __future__ import annotations

import inspect
import linecache
import os
import re
import traceback
from collections.abc import Iterable
from dataclasses import replace

import torch

from compile_suite.dynamo.breaks import original_name
from compile_suite.isolation.stacks import is_harness
from compile_suite.model.shrunk import Line
from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import without_own_compile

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


def lines_of(node: torch.fx.Node) -> tuple[Line, ...]:
    """The innermost first. A frame of torch's own, such as an optimizer's step, has those that are calling it now."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")[::-1]
    callers = (
        (it.f_code.co_filename, number, it.f_code.co_name)
        for it, number in traceback.walk_stack(inspect.currentframe())
    )
    return users_lines((file, int(number), function) for file, number, function in frames) or users_lines(callers)


def definition_of(line: Line) -> Line:
    """The ``def`` of the function that holds a line. For a lambda, that line itself."""
    for number in range(line.number, 0, -1):
        if (text := linecache.getline(line.file, number).strip()).startswith(f"def {line.function}("):
            return replace(line, number=number, text=text)
    return line


def modules_of(call: Call) -> dict[str, torch.nn.Module]:
    """By their paths, such as ``Model.blocks.3``, which are the same in every run."""
    function, _ = without_own_compile(call.function)
    found: dict[str, torch.nn.Module] = {}
    seen: set[torch.nn.Module] = set()
    for root in Reach(function, (*call.args, *call.kwargs.values())).objects:
        if isinstance(root, torch.nn.Module) and root not in seen:
            name = type(root).__name__
            found.update(root.named_modules(seen, f"{name}#{len(found)}" if name in found else name))
    return found
