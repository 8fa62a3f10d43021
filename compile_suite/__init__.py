"""Compatibility tests for ``torch.compile``. Importing this package does not import torch."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from compile_suite.authoring import scenario
from compile_suite.model.delegation import delegated
from compile_suite.model.version import VERSION

if TYPE_CHECKING:
    from compile_suite.databases.optimizers import optimizer_configs
    from compile_suite.standalone.run import Run

__version__ = VERSION
__all__ = ["Run", "delegated", "optimizer_configs", "scenario"]

_NEEDS_TORCH = {"Run": "compile_suite.standalone.run", "optimizer_configs": "compile_suite.databases.optimizers"}


def __getattr__(name: str) -> Any:
    if name in _NEEDS_TORCH:
        return getattr(importlib.import_module(_NEEDS_TORCH[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
