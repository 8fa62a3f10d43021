"""The recorded calls of a script, made again in their order and on the same objects."""

from __future__ import annotations

import builtins
import contextlib
import importlib
import io
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from compile_suite.standalone.copies import Restorer, in_modes
from compile_suite.standalone.reach import Reach, is_installed
from compile_suite.standalone.run import Call, Driver, Names
from compile_suite.standalone.settings import without_own_compile


def replay_script(
    driver: Driver,
    calls: Sequence[tuple[int, bytes | str]],
    restoring: Callable[[int], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> None:
    """Each call is its number in the script, and its copy."""
    restorer, regions = Restorer(), dict[int, Callable[[Any, Names], Call]]()
    with writing_nothing():
        for number, copy in calls:
            driver.pass_over(number - 1 - driver.calls)
            with restoring(number):
                function, args, kwargs, modes, variables, configs = restorer.load(copy)
                for (module, name), value in variables.items():
                    setattr(importlib.import_module(module), name, value)
            if "_dynamo_own_call" in vars(function):  # the copy has brought back what the mode took off
                without_own_compile(function)
            with _configured(configs):
                if id(function) not in regions:
                    regions[id(function)] = driver.region(function, {})
                call = regions[id(function)](args, kwargs)
                if made := driver.attempt(call, _roots(call, restorer), in_modes(*modes)):
                    driver.backpropagate(made, extra=True)


def _roots(call: Call, restorer: Restorer) -> Callable[[], Names]:
    given = (*call.args, *call.kwargs.values())
    return lambda: {"captured": Reach(call.function, given).captured, "leaves": restorer.leaves}


@contextlib.contextmanager
def _configured(configs: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, settings in configs.items():
            if module == "float32_matmul_precision":
                torch.set_float32_matmul_precision(settings)
            else:
                stack.enter_context(importlib.import_module(module).patch(settings))
        yield


@contextlib.contextmanager
def writing_nothing() -> Iterator[None]:
    """The script has written its files already. So what the user's code opens for writing goes nowhere."""
    real, library = io.open, sysconfig.get_path("stdlib")

    def is_for_the_user(frame: types.FrameType | None) -> bool:
        while frame and frame.f_code.co_filename.startswith(library) and "-packages" not in frame.f_code.co_filename:
            frame = frame.f_back  # such as pathlib and logging
        if not frame or str(frame.f_globals.get("__name__")).startswith("compile_suite."):
            return False
        return (
            not is_installed(frame.f_code.co_filename)
            and frame.f_code.co_filename != sys._getframe().f_code.co_filename
        )

    @torch.compiler.disable
    def discarding(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if {*mode} & {*"wax"} and not isinstance(file, int) and "opener" not in kwargs and is_for_the_user(caller()):
            file, mode = os.devnull, mode.replace("x", "w")
        return real(file, mode, *args, **kwargs)

    def caller() -> types.FrameType:
        return sys._getframe(3)  # past this function, the one above, and torch's wrapper of that

    with mock.patch.object(builtins, "open", discarding), mock.patch.object(io, "open", discarding):
        yield
