"""Recorded calls as a program: all of them go to one compiled function."""

from __future__ import annotations

import importlib
import sys

import torch._dynamo

from compile_suite.execution.calls import call_and_backpropagate
from compile_suite.execution.importing import refusing
from compile_suite.execution.run import Run
from compile_suite.replay.calls import Target
from compile_suite.standalone.shared import public_callable, restore_call

# Unrelated tests share the compiled function here, which no real caller would do.
_RECOMPILE_LIMIT = 256


def load(path: tuple[str, ...], package: str) -> None:
    sys.path[:] = path
    with refusing(f"importing {package}"):
        importlib.import_module(package)


def body(run: Run, calls: tuple[tuple[Target, bytes], ...]) -> None:
    torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
    regions = {}
    for number, (target, payload) in enumerate(calls, 1):
        with refusing(f"restoring call {number}"):
            if target not in regions:
                regions[target] = run.compile(public_callable(target.module, list(target.names)))
            args, kwargs, modes = restore_call(payload)
        call_and_backpropagate(run, regions[target], args, kwargs, context=modes)
