"""How the compiler is set up, and how its failures are told from the program's own errors."""

from __future__ import annotations

import torch

INDUCTOR_SETTINGS = {
    "fallback_random": True,  # draw the numbers that eager draws
    "fx_graph_cache": False,  # a cached graph would be a green in which the compiler never ran
    "fx_graph_remote_cache": False,
    "compile_threads": 1,  # cells are the unit of parallelism
}
AOT_SETTINGS = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
_COMPILER_MODULES = ("torch._dynamo", "torch._inductor", "torch._functorch", "torch._subclasses", "torch.fx")


def is_compiler_failure(error: BaseException) -> bool:
    exc = torch._dynamo.exc
    # TorchRuntimeError is an operator's own error, met while tracing rather than while running.
    if isinstance(error, exc.TorchRuntimeError):
        return "not allocated yet" in str(error)
    return isinstance(error, exc.TorchDynamoException) or type(error).__module__.startswith(_COMPILER_MODULES)
