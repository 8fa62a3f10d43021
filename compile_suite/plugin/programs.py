"""From a pytest item to the program that the engine takes."""

from __future__ import annotations

import inspect
import os
from pathlib import Path

import cloudpickle
import pytest

from compile_suite.model import Refusal
from compile_suite.plugin.collection import PLANNED, attribute_names
from compile_suite.plugin.settings import Settings
from compile_suite.sources.scenario import Scenario

_BOUND_TO_PYTEST = {"capfd", "capfdbinary", "caplog", "capsys", "capsysbinary", "recwarn", "request", "pytestconfig"}


def scenario_of(item: pytest.Function, settings: Settings, path: tuple[str, ...]) -> Scenario:
    """Without its arguments, which exist only once its fixtures are set up."""
    planned = item.stash[PLANNED]
    plugins = [] if planned.built_in else item.config.pluginmanager.get_plugins()
    files = [(p.__name__, p.__file__) for p in plugins if inspect.ismodule(p) and getattr(p, "__file__", None)]
    conftests = [
        (n, f) for n, f in files if f and Path(f).name == "conftest.py" and Path(f).parent in item.path.parents
    ]
    modules = (*sorted(conftests, key=lambda conftest: len(conftest[1])), (item.module.__name__, item.module.__file__))
    node = f"{os.path.relpath(item.path, item.config.invocation_params.dir)}::{item.nodeid.partition('::')[2]}"
    return Scenario(
        scenario=planned.scenario,
        family=planned.family,
        options=planned.options,
        variation=planned.place.variation,
        path=path,
        modules=modules,
        names=attribute_names(item),
        node="" if planned.built_in else node.removesuffix(f"{planned.place}]"),
        flags=settings.rerun_flags,
    )


def pickled_arguments(item: pytest.Function) -> bytes:
    names = inspect.signature(item.function).parameters
    arguments = {name: item.funcargs[name] for name in names if name != "run" and name in item.funcargs}
    if bound := sorted(_BOUND_TO_PYTEST & {*arguments}):
        raise Refusal(f"the fixture {bound[0]!r} belongs to pytest's process, and a scenario runs in another")
    try:
        return cloudpickle.dumps(arguments)
    except Exception as error:
        raise Refusal(f"the parameters and fixtures cannot be copied to the cell's process: {error}") from None
