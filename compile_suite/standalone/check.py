"""The calls that ``check`` makes of a target."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import torch

from compile_suite.standalone.later_calls import later_calls, resetting
from compile_suite.standalone.reach import Reach, reachable
from compile_suite.standalone.run import Arguments, Driver


def check_target(driver: Driver, build: Callable[[], Any], options: dict[str, Any], has_gradients: bool = True) -> None:
    """The given calls; each again, to show what tracing froze; and for a module in eval mode, each under no_grad.

    If the options have ``dynamic_shapes``, it is to be exported, and calls with other values and sizes follow.
    """
    with driver.device if driver.device.type != "cpu" else contextlib.nullcontext():
        function, *given = build()
        calls, exports = calls_of(*given), "dynamic_shapes" in options
        later = later_calls(function, calls, options["dynamic_shapes"], options["artifact"]) if exports else []
        reset = resetting(function, calls) if exports and not options["artifact"] else tuple
        bind = driver.region(function, options | {"calls": calls} if exports else options)

        def call(arguments: Arguments, extra: bool = False, context: Any = None) -> bool:
            return driver.attempt(bind(*arguments), reachable(function, *arguments), context, extra)

        returned = [call(arguments) for arguments in calls]

        def again(context: Callable[[], Any]) -> None:
            for arguments, returns in zip(calls, returned, strict=True):
                if returns:
                    call(arguments, extra=True, context=context())
                else:
                    driver.pass_over(1)  # so that a number always means the same call

        # The target did not ask for these calls, so they must not be what exhausts its recompiles.
        config = torch._dynamo.config
        limits = {name: getattr(config, name) * 3 for name in ("recompile_limit", "accumulated_recompile_limit")}
        with config.patch(limits):
            again(contextlib.nullcontext)
            if has_gradients and torch.is_grad_enabled() and _serves(function, calls):
                again(torch.no_grad)
        for what, arguments in later:
            driver.describe(what, is_made=bool(arguments))
            if arguments:
                reset()
                call(arguments, extra=True)


def calls_of(args: Any, kwargs: Any = None) -> list[Arguments]:
    """A mapping in place of ``args`` holds keywords. One ``kwargs`` serves all calls, and a list has one for each."""
    calls = args if isinstance(args, list) else [args] * (len(kwargs) if isinstance(kwargs, list) else 1)
    keywords = kwargs if isinstance(kwargs, list) else [kwargs or {}] * len(calls)
    return [
        ((), {**more, **call}) if isinstance(call, Mapping) else (call, {**more})
        for call, more in zip(calls, keywords, strict=True)
    ]


def _serves(function: Any, calls: list[Arguments]) -> bool:
    """Whether it reaches a module in eval mode, which users will call without gradients."""
    return any(isinstance(found, torch.nn.Module) and not found.training for found in Reach(function, calls).objects)
