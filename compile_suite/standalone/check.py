"""The calls that ``check`` makes of a target."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from compile_suite.standalone.reach import captured_by, leaves_behind
from compile_suite.standalone.run import Driver, Names


def check_target(driver: Driver, build: Callable[[], Any], options: dict[str, Any]) -> None:
    with driver.device if driver.device.type != "cpu" else contextlib.nullcontext():
        function, given = build()
        bind = driver.region(function, options)
        for args in given if isinstance(given, list) else [given]:
            driver.call_and_backpropagate(bind(args, {}), functools.partial(_reachable, function, leaves_behind(args)))


def _reachable(function: Any, behind: list[torch.Tensor]) -> Names:
    return {"captured": captured_by(function), "leaves": behind}
