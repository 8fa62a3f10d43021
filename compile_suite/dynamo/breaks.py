"""Graph breaks, read from Dynamo's log: its counters miss a break in a loop or a ``try``."""

from __future__ import annotations

import contextlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from compile_suite.model import GraphBreak
from compile_suite.standalone.reach import is_installed

_FRAME = re.compile(r'File "([^"]+)", line (\d+), in (\S+)')
# In this order, since the first line of a log message holds a path, which no baseline may.
_TITLES = (r"([^\n]+)\n\s*Explanation:", r"Reason: ([^\n]+)", r"^([^\n]+)")
_FOLDERS = (Path(torch.__file__).parent, Path(contextlib.__file__), *Path(__file__).parents[1].iterdir())
_NOT_THE_USERS = tuple(str(path) + os.sep * path.is_dir() for path in _FOLDERS if path.name != "scenarios")


@contextlib.contextmanager
def collecting(breaks: list[GraphBreak]) -> Iterator[None]:
    """Listen on the loggers themselves, so that no logging configuration can silence a break."""

    def listen(logger: logging.Logger, patches: contextlib.ExitStack) -> None:
        is_enabled, debug = logger.isEnabledFor, logger.debug

        def on_debug(message: object, *args: object, **kwargs: Any) -> None:
            found = _parse(str(message) % args if args else str(message))
            if found and found not in breaks:
                breaks.append(found)
            if is_enabled(logging.DEBUG):
                debug(message, *args, **kwargs)

        patches.enter_context(mock.patch.object(logger, "isEnabledFor", lambda level: True))
        patches.enter_context(mock.patch.object(logger, "debug", on_debug))

    with contextlib.ExitStack() as patches:
        for name in list(logging.root.manager.loggerDict):
            if name.endswith(".__graph_breaks"):
                listen(logging.getLogger(name), patches)
        yield


def _parse(message: str) -> GraphBreak | None:
    if "user stack suppressed" in message:
        return None
    frames = _FRAME.findall(message.rpartition("User code traceback:")[2])
    if not frames:
        return None
    # Torch 2.9 logs a skipped frame without the reason, which is then in the exception being handled.
    reason = message if "Graph Break Reason:" in message else str(sys.exc_info()[1] or message)
    title = next(filter(None, (re.search(pattern, reason) for pattern in _TITLES)), None)
    identifier = re.search(r"\bgb\d{4}\b", reason)
    deepest_file, _, function = frames[-1]
    file, line, _ = next(
        (frame for frame in reversed(frames) if not frame[0].startswith((*_NOT_THE_USERS, "<string>"))), frames[-1]
    )
    return GraphBreak(
        id=identifier[0] if identifier else "",
        reason=title[1].rpartition("Graph Break Reason: ")[2].strip() if title else "",
        function=original_name(function),
        file=short_name(file),
        line=int(line),
        package=_top_of(deepest_file).stem,
        via=_users_way_in(frames) if is_installed(file) else "",
    )


def _users_way_in(traced: list[tuple[str, str, str]]) -> str:
    """After a break, Dynamo traces a library's function by itself, and its callers are then on Python's own stack."""
    running = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
    places = [*((file, line) for file, line, _ in reversed(traced)), *running]
    users = ((file, line) for file, line in places if not (is_installed(file) or file.startswith(_NOT_THE_USERS)))
    return next((f"{short_name(file)}:{line}" for file, line in users if file.endswith(".py")), "")


def short_name(file: str) -> str:
    """Relative to the project, or else to where its package lies, so that a report names no folder of the machine."""
    path = Path(file)
    if not path.is_absolute():
        return file
    is_near = path.is_relative_to(Path.cwd()) and not is_installed(file)
    return str(path.relative_to(Path.cwd() if is_near else _top_of(file).parent))


def original_name(function: str) -> str:
    """The user's name for a function that Dynamo resumed after a break, which holds no line number."""
    while resumed := re.fullmatch(r"torch_dynamo_resume_in_(.+)_at_\d+", function):
        function = resumed[1]
    return function


def _top_of(file: str) -> Path:
    """The folder of its top package, or the file itself."""
    path = Path(file)
    packages = [folder for folder in path.parents[:8] if (folder / "__init__.py").is_file()]
    return packages[-1] if packages else path
