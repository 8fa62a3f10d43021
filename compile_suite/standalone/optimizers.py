"""The weights that a script trains, whether or not a compiled call reaches them."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch

_OPTIMIZERS: list[weakref.ref[Any]] = []


def watch_optimizers() -> None:
    initialize = torch.optim.Optimizer.__init__

    @functools.wraps(initialize)
    def noting(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        _OPTIMIZERS.append(weakref.ref(optimizer))
        initialize(optimizer, *args, **kwargs)

    torch.optim.Optimizer.__init__ = noting  # type: ignore[method-assign, assignment]


def trained() -> list[torch.Tensor]:
    return [it for ref in _OPTIMIZERS for group in getattr(ref(), "param_groups", ()) for it in group["params"]]
