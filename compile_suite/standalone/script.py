"""The recorded calls of a script, made again in their order and on the same objects."""

from __future__ import annotations

import contextlib
import importlib
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from compile_suite.standalone.copies import Restorer, in_modes, set_variables
from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Call, Driver, Names
from compile_suite.standalone.settings import without_own_compile


def replay_script(
    driver: Driver,
    calls: Iterable[tuple[int, bytes | str, dict[str, str]]],
    restoring: Callable[[int], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> None:
    """Each call is its number in the script, its copy, and the environment variables that the script had set."""
    restorer, regions = Restorer(), dict[int, Callable[[Any, Names], Call]]()
    for number, copy, environment in calls:
        driver.pass_over(number - 1 - driver.calls)
        os.environ.update(environment)
        with restoring(number):
            function, args, kwargs, modes, variables, preparations, configs = restorer.load(copy)
            set_variables(variables)
            for prepare in preparations:
                prepare()
        if "_dynamo_own_call" in vars(function):  # the copy has brought back what the mode took off
            without_own_compile(function)
        with _configured(configs):
            if id(function) not in regions:
                regions[id(function)] = driver.region(function, {})
            call = regions[id(function)](args, kwargs)
            driver.attempt(call, _script_roots(call, restorer), in_modes(*modes), backward="extra")


def _script_roots(call: Call, restorer: Restorer) -> Callable[[], Names]:
    given = (*call.args, *call.kwargs.values())
    return lambda: {"captured": Reach(call.function, given).captured, "leaves": restorer.leaves}


@contextlib.contextmanager
def _configured(configs: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, settings in configs.items():
            stack.enter_context(importlib.import_module(module).patch(settings))
        yield
