"""From a pytest item to the program that the engine takes."""

from __future__ import annotations

import inspect
import os
from dataclasses import replace
from pathlib import Path

import cloudpickle
import pytest

from compile_suite.model import Refusal
from compile_suite.plugin.collection import attribute_names
from compile_suite.plugin.planned import PLANNED
from compile_suite.plugin.settings import Settings
from compile_suite.sources.conformance.program import Conformance
from compile_suite.sources.scenario import Scenario

_BOUND_TO_PYTEST = {"capfd", "capfdbinary", "caplog", "capsys", "capsysbinary", "recwarn", "request", "pytestconfig"}


def source_of_item(item: pytest.Function, settings: Settings, path: tuple[str, ...]) -> Scenario | Conformance:
    """Without a scenario's arguments, which exist only once its fixtures are set up."""
    planned = item.stash[PLANNED]
    if planned.subject:
        return Conformance(
            scenario=planned.scenario,
            family=planned.family,
            variation=planned.place.variation,
            subject=planned.subject,
            flags=settings.rerun_flags,
        )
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


def with_arguments(source: Scenario | Conformance, item: pytest.Function) -> Scenario | Conformance:
    return replace(source, arguments=_pickled_arguments(item)) if isinstance(source, Scenario) else source


def _pickled_arguments(item: pytest.Function) -> bytes:
    names = inspect.signature(item.function).parameters
    arguments = {name: item.funcargs[name] for name in names if name != "run" and name in item.funcargs}
    if bound := sorted(_BOUND_TO_PYTEST & {*arguments}):
        raise Refusal(f"the fixture {bound[0]!r} belongs to pytest's process, and a scenario runs in another")
    try:
        return cloudpickle.dumps(arguments)
    except Exception as error:
        raise Refusal(f"the parameters and fixtures cannot be copied to the cell's process: {error}") from None
