"""Telling the compiler's failures, and switches that hide them, from the program's own errors."""

from __future__ import annotations

import torch

from compile_suite.dynamo.environment import switch_in_environment

_COMPILER_MODULES = ("torch._dynamo", "torch._inductor", "torch._functorch", "torch._subclasses", "torch.fx")


def is_compiler_failure(error: BaseException) -> bool:
    exc = torch._dynamo.exc
    # TorchRuntimeError is an operator's own error, met while tracing rather than while running.
    if isinstance(error, exc.TorchRuntimeError):
        return "not allocated yet" in str(error)
    return isinstance(error, exc.TorchDynamoException) or type(error).__module__.startswith(_COMPILER_MODULES)


def active_switch() -> str:
    """The setting that would make a green meaningless, or an empty string."""
    if torch._dynamo.config.disable:
        return switch_in_environment() or "torch._dynamo.config.disable turns compilation off"
    if torch._dynamo.config.suppress_errors:
        return switch_in_environment() or "torch._dynamo.config.suppress_errors hides compiler errors"
    stance = torch._dynamo.eval_frame._stance
    if stance.stance not in ("default", "fail_on_recompile"):
        return f"torch.compiler.set_stance({stance.stance!r}) bypasses the backend under test"
    if stance.backend is not None:
        return "torch.compiler.set_stance(force_backend=...) replaces the backend under test"
    return switch_in_environment()
