"""From a pytest item to the cell and the program that the engine takes."""

from __future__ import annotations

import inspect
import math
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import cloudpickle
import pytest

from compile_suite.execution.jobs import Program
from compile_suite.execution.process import Step
from compile_suite.model import Cell, Refusal
from compile_suite.model.files import user_paths
from compile_suite.plugin.collection import PLANNED, attribute_names
from compile_suite.plugin.settings import Settings

_PROGRAM = "compile_suite.execution.scenario_program"
_BOUND_TO_PYTEST = {"capfd", "capfdbinary", "caplog", "capsys", "capsysbinary", "recwarn", "request", "pytestconfig"}


def cell_of(item: pytest.Item, settings: Settings) -> Cell:
    planned = item.stash[PLANNED]
    place = planned.place
    if planned.built_in:
        rerun = ["compile-suite", "run", f"--scenario={planned.scenario}", f"--mode={place.mode}"]
        rerun += [f"--device={place.device}", *settings.repeated("--")]
    else:
        node = f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.nodeid.partition('::')[2]}"
        tier = [] if planned.options.tier == "default" else [f"--compile-tier={planned.options.tier}"]
        rerun = ["pytest", node, f"--compile-mode={place.mode}", f"--compile-device={place.device}", *tier]
        rerun += settings.repeated()
    return Cell(
        scenario=planned.scenario,
        mode=place.mode,
        device=place.device,
        family=planned.family,
        rerun=shlex.join(rerun),
        links=list(planned.options.links),
    )


def _arguments(item: pytest.Function) -> dict[str, Any]:
    names = inspect.signature(item.function).parameters
    return {name: item.funcargs[name] for name in names if name != "run" and name in item.funcargs}


def program_of(item: pytest.Function, path: tuple[str, ...]) -> Program:
    planned, arguments = item.stash[PLANNED], _arguments(item)
    if bound := sorted(_BOUND_TO_PYTEST & {*arguments}):
        raise Refusal(f"the fixture {bound[0]!r} belongs to pytest's process, and a scenario runs in another")
    try:
        pickled = cloudpickle.dumps(arguments)
    except Exception as error:
        raise Refusal(f"the parameters and fixtures cannot be copied to the cell's process: {error}") from None
    plugins = [] if planned.built_in else item.config.pluginmanager.get_plugins()
    files = [(p.__name__, p.__file__) for p in plugins if inspect.ismodule(p) and getattr(p, "__file__", None)]
    conftests = [
        (n, f) for n, f in files if f and Path(f).name == "conftest.py" and Path(f).parent in item.path.parents
    ]
    modules = (*sorted(conftests, key=lambda conftest: len(conftest[1])), (item.module.__name__, item.module.__file__))
    body = Step(f"{_PROGRAM}:body", (item.module.__name__, attribute_names(item), pickled))
    return Program(Step(f"{_PROGRAM}:load", (path, modules)), body, planned.options, expects_errors=True)


def origin_of(item: pytest.Function) -> dict[str, Any]:
    """What a repro script needs to call the scenario again."""
    origin: dict[str, Any] = {"module": item.module.__name__, "names": list(attribute_names(item)), "arguments": {}}
    if not item.stash[PLANNED].built_in:
        origin.update(file=str(item.path), path=user_paths(sys.path))
    for name, value in _arguments(item).items():
        try:
            origin["arguments"][name] = _source(value, item.module.__name__)
        except ValueError:
            origin["arguments"][name] = None
    return origin


def _source(value: Any, home: str) -> str:
    kind = type(value)
    if kind is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or kind in (bool, int, float, complex, str, bytes):
        return repr(value)
    if kind in (list, tuple):
        return ("[{}]" if kind is list else "({})").format("".join(f"{_source(item, home)}, " for item in value))
    if kind is dict:
        return "{" + ", ".join(f"{_source(key, home)}: {_source(item, home)}" for key, item in value.items()) + "}"
    if kind.__module__ == "torch" and kind.__name__ in ("dtype", "layout", "memory_format", "Size"):
        return repr(value)
    if kind.__module__ == "torch" and kind.__name__ == "Tensor" and not value.is_sparse:
        return (
            f"torch.tensor({_source(value.tolist(), home)}, dtype={value.dtype}, requires_grad={value.requires_grad})"
        )
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if getattr(sys.modules.get(module), name, None) is value:
        return name if module == home else f"importlib.import_module({module!r}).{name}"
    raise ValueError
