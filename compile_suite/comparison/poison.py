"""A second eager run in which ``torch.empty`` is not empty, so that reading it shows."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from compile_suite.eager.adapter import Eager
from compile_suite.eager.passive import PassiveMode
from compile_suite.eager.tensors import storage_of
from compile_suite.model.mode import Setup

# Unlikely as a result, and exact in every dtype.
POISON = 112

_ALLOCATORS = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}


class _Poison(PassiveMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        allocated = func.__name__.partition(".")[0] in _ALLOCATORS and isinstance(result, torch.Tensor)
        if allocated and result.layout == torch.strided and storage_of(result) is not None:
            with contextlib.suppress(RuntimeError):  # a dtype or device that cannot be filled
                result.fill_(POISON)
        return result


class Poisoned(Eager):
    """Without ``fills`` it is the control: under any dispatch mode, ATen picks other algorithms."""

    def __init__(self, setup: Setup, fills: bool = True) -> None:
        super().__init__(setup)
        self._mode = _Poison() if fills else PassiveMode()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with super().watching(), self._mode.watching():
            yield
