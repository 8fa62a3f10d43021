"""Recorded calls, made again: all of a callable's go to one compiled function."""

from __future__ import annotations

import contextlib
import importlib
import io
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import torch._dynamo

from compile_suite.standalone.run import Driver

# Unrelated tests share the compiled function here, which no real caller would do.
_RECOMPILE_LIMIT = 256


def replay_calls(
    driver: Driver,
    calls: Iterable[tuple[tuple[str, tuple[str, ...]], bytes]],
    restoring: Callable[[int], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext,
) -> None:
    """Each call is the module and names of its function, and its saved arguments."""
    torch._dynamo.config.recompile_limit = _RECOMPILE_LIMIT
    regions = {}
    for number, (target, payload) in enumerate(calls, 1):
        with restoring(number):
            function, (args, kwargs, modes) = _public_callable(*target), _restore_call(payload)
        if target not in regions:
            regions[target] = driver.region(function, {})
        driver.call_and_backpropagate(regions[target](args, kwargs), context=modes)


def _public_callable(module: str, names: Sequence[str]) -> Any:
    """The plain function behind a recorded call. Without names, it is the call of an ``nn.Module``."""
    if not names:
        return lambda module, *args, **kwargs: module(*args, **kwargs)
    found: Any = importlib.import_module(module)
    for name in names:
        found = vars(found)[name]
    return getattr(found, "__func__", found)


def _restore_call(payload: bytes) -> tuple[Any, Any, Any]:
    """The arguments and keywords of a recorded call, and a context with the modes that it was made in."""
    args, kwargs, (grad, default_dtype, autocasts) = torch.load(io.BytesIO(payload), weights_only=False)

    @contextlib.contextmanager
    def modes() -> Any:
        torch.set_default_dtype(default_dtype)
        with torch.set_grad_enabled(grad), contextlib.ExitStack() as stack:
            for device, dtype in autocasts:
                stack.enter_context(torch.autocast(device, dtype))
            yield

    return args, kwargs, modes()
