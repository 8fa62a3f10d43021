"""The lines behind a node, and what the modules of a call are named."""

from __future__ import annotations

import inspect
import linecache
import traceback
from dataclasses import replace

import torch

from compile_suite.dynamo.lines import lines_in, users_lines
from compile_suite.model.shrunk import Line
from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Call
from compile_suite.standalone.settings import without_own_compile


def lines_of(node: torch.fx.Node) -> tuple[Line, ...]:
    """The innermost first. A frame of torch's own, such as an optimizer's step, has those that are calling it now."""
    callers = (
        (it.f_code.co_filename, number, it.f_code.co_name)
        for it, number in traceback.walk_stack(inspect.currentframe())
    )
    return lines_in(node) or users_lines(callers)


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
