"""Keeps a replay from changing the files that the script has already written."""

from __future__ import annotations

import builtins
import contextlib
import io
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy
import torch

from compile_suite.standalone.reach import is_installed

# Those of shutil and pathlib are built on the ones of os. Numpy and torch have their own ways to open a file.
_CHANGES = {
    os: ("link", "mkdir", "remove", "rename", "replace", "rmdir", "symlink", "truncate", "unlink"),
    numpy: ("save", "savetxt", "savez", "savez_compressed"),
    torch: ("save",),
}
_FOR_THEMSELVES = ("compile_suite", "importlib", "tempfile", "torch", "triton")
_COMPILING = ("torch._dynamo.output_graph", "torch._functorch", "torch._inductor")


@contextlib.contextmanager
def writing_nothing() -> Iterator[None]:
    """Whatever the user's code writes, moves or removes stays as it is."""
    real_open = io.open

    def discarding(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if {*mode} & {*"wax"} and not isinstance(file, int) and _is_for_the_user():
            file, mode = os.devnull, mode.replace("x", "w")
        return real_open(file, mode, *args, **kwargs)

    def skipping(change: Callable[..., Any]) -> Callable[..., Any]:
        def skipped(*args: Any, **kwargs: Any) -> Any:
            in_memory = any(isinstance(value, io.BytesIO | io.StringIO) for value in (*args, *kwargs.values()))
            return None if not in_memory and _is_for_the_user() else change(*args, **kwargs)

        return torch.compiler.disable(skipped)

    with contextlib.ExitStack() as patches:
        for module in (builtins, io):
            patches.enter_context(mock.patch.object(module, "open", torch.compiler.disable(discarding)))
        for module, names in _CHANGES.items():
            for name in names:
                patches.enter_context(mock.patch.object(module, name, skipping(getattr(module, name))))
        yield


def _is_for_the_user() -> bool:
    """Whether the user's code asked for it, directly or through a library. A backend must write its own files."""
    caller = sys._getframe(3)  # past the stand-in, and torch's wrapper of that
    stack = [
        (frame.f_code.co_filename, str(frame.f_globals.get("__name__"))) for frame, _ in traceback.walk_stack(caller)
    ]
    if not any(module.startswith(_COMPILING) for _, module in stack):
        for file, module in stack:
            if module.partition(".")[0] in _FOR_THEMSELVES or file == _is_for_the_user.__code__.co_filename:
                return False
            if not is_installed(file):
                return True
    return False
