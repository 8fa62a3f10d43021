"""The calls that ``check`` makes of a target."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo

from compile_suite.standalone.reach import Reach, leaves_behind
from compile_suite.standalone.run import Driver, Names


def check_target(driver: Driver, build: Callable[[], Any], options: dict[str, Any]) -> None:
    """The given calls; each again, to show what tracing froze; and for a module in eval mode, each under no_grad."""
    with driver.device if driver.device.type != "cpu" else contextlib.nullcontext():
        function, given = build()
        bind = driver.region(function, options)

        def call(args: Any, extra: bool = False, context: Any = None) -> bool:
            reachable = functools.partial(_reachable, function, args, leaves_behind(args))
            return driver.call_and_backpropagate(bind(args, {}), reachable, context, extra)

        made = [args for args in (given if isinstance(given, list) else [given]) if call(args)]
        # The target did not ask for these calls, so they must not be what exhausts its recompiles.
        config = torch._dynamo.config
        limits = {name: getattr(config, name) * 3 for name in ("recompile_limit", "accumulated_recompile_limit")}
        with config.patch(limits):
            for args in made:
                call(args, extra=True)
            for args in made if torch.is_grad_enabled() and _serves(function, made) else []:
                call(args, extra=True, context=torch.no_grad())


def _reachable(function: Any, args: Any, behind: list[torch.Tensor]) -> Names:
    return {"captured": Reach(function, args).captured, "leaves": behind}


def _serves(function: Any, calls: list[Any]) -> bool:
    """Whether it reaches a module in eval mode, which users will call without gradients."""
    return any(isinstance(found, torch.nn.Module) and not found.training for found in Reach(function, calls).objects)
