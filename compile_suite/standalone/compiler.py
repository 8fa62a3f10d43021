"""How the compiler is set up, and how its failures are told from the program's own errors."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

INDUCTOR_SETTINGS = {
    "fx_graph_remote_cache": False,  # a graph from another run would be a green in which the compiler never ran
    "compile_threads": 1,  # cells are the unit of parallelism
}
AOT_SETTINGS = {"enable_remote_autograd_cache": False}
_COMPILER_MODULES = (
    "torch._dynamo",
    "torch._inductor",
    "torch._functorch",
    "torch._subclasses",
    "torch.fx",
    "torch._export",
)


@contextlib.contextmanager
def compiler_settings(aligns_draws: bool = True) -> Iterator[None]:
    from torch._functorch import config as aot_config
    from torch._inductor import config as inductor_config

    with inductor_config.patch({**INDUCTOR_SETTINGS, "fallback_random": aligns_draws}), aot_config.patch(AOT_SETTINGS):
        yield


def uncompiled(function: Any, **keywords: Any) -> Any:
    return function


def caching_in(folder: object) -> contextlib.AbstractContextManager[object]:
    """Torch's graph caches stay on, since bugs hide in their keys. Their folder must start empty."""
    return mock.patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=str(folder))


def is_compiler_failure(error: BaseException) -> bool:
    exc = torch._dynamo.exc
    # TorchRuntimeError is an operator's own error, met while tracing rather than while running.
    if isinstance(error, exc.TorchRuntimeError):
        return "not allocated yet" in str(error)
    return isinstance(error, exc.TorchDynamoException) or type(error).__module__.startswith(_COMPILER_MODULES)
