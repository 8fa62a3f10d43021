"""Settings of torch that turn compilation off or hide its errors."""

from __future__ import annotations

import torch

from compile_suite.dynamo.environment import switch_in_environment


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
