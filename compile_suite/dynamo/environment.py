"""Environment variables that turn compilation off or hide its errors. No torch."""

from __future__ import annotations

import os

_OFF_WHEN_TRUE = ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE")
_OFF_WHEN_SET = {
    "TORCHDYNAMO_SUPPRESS_ERRORS": "hides compiler errors, whatever its value",
    "TORCHDYNAMO_DEBUG_FUNCTION": "turns compilation off for all other functions",
    "TORCH_BISECT_BACKEND": "replaces the backend under test",
    "TORCH_COMPILE_OVERRIDE_BACKENDS": "replaces the backend under test",
}


def switch_in_environment() -> str:
    """What is wrong with the environment, or an empty string."""
    for name in _OFF_WHEN_TRUE:
        if os.environ.get(name, "") not in ("", "0"):
            return f"{name}={os.environ[name]} turns compilation off; unset it"
    for name, effect in _OFF_WHEN_SET.items():
        if os.environ.get(name):
            return f"{name}={os.environ[name]} {effect}; unset it"
    return ""
