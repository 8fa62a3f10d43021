"""A ``check`` target as a program: ``build()`` returns a callable and its arguments."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

from compile_suite.execution.calls import call_and_backpropagate
from compile_suite.execution.importing import import_file, refusing
from compile_suite.execution.run import Invalid, Run
from compile_suite.model import Refusal
from compile_suite.standalone.shared import captured_by, leaves_behind

_FORM = "it must return (callable, args), where args is a tuple, or a list of tuples for several calls"


def load(place: str, is_file: bool, function: str) -> None:
    _builder(place, is_file, function)


def _builder(place: str, is_file: bool, function: str) -> Any:
    folder = os.path.dirname(place) if is_file else os.getcwd()
    if sys.path[0] != folder:
        sys.path.insert(0, folder)
    sys.argv[:] = [place]
    with refusing(f"importing {place}"):
        found: Any = import_file(_module_name(place), place) if is_file else importlib.import_module(place)
    for name in function.split("."):
        if not callable(found := getattr(found, name, None)):
            raise Refusal(f"{place} has no function {function!r}")
    return found


def _module_name(file: str) -> str:
    name = re.sub(r"\W", "_", Path(file).stem)
    taken = name in sys.modules and getattr(sys.modules[name], "__file__", None) != file
    return f"{name}_target" if taken else name


def body(run: Run, place: str, is_file: bool, name: str, options: dict[str, bool]) -> None:
    build = _builder(place, is_file, name)
    with run.device if run.device.type != "cpu" else contextlib.nullcontext():
        with refusing(f"{name}()"):
            built = build()
        function, calls = _unpack(built, name)
        region = run.compile(function, **options)
        tensors = []
        for args in calls:
            behind = leaves_behind(args)
            used = call_and_backpropagate(run, region, args, {}, functools.partial(_reachable, function, behind))
            tensors += [tensor.device.type for tensor in used]
    if tensors and run.device.type not in tensors:
        raise Invalid(f"no tensor is on {run.device}: {name}() puts them on {tensors[0]}")


def _reachable(function: Any, behind: list[torch.Tensor]) -> dict[str, Any]:
    return {"captured": captured_by(function), "leaves": behind}


def _unpack(built: Any, name: str) -> tuple[Any, list[tuple[Any, ...]]]:
    if not isinstance(built, (tuple, list)) or len(built) != 2:
        size = f" of {len(built)}" if isinstance(built, (tuple, list)) else ""
        raise Refusal(f"{name}() returned a {type(built).__name__}{size}; {_FORM}")
    function, args = built
    if not callable(function):
        raise Refusal(f"{name}() returned a {type(function).__name__} in place of the callable; {_FORM}")
    if isinstance(args, tuple):
        return function, [args]
    if not isinstance(args, list) or not args or not all(isinstance(call, tuple) for call in args):
        shape = "an empty list" if isinstance(args, list) and not args else f"a {type(args).__name__}"
        raise Refusal(f"{name}() returned {shape} as args; {_FORM}")
    return function, args
