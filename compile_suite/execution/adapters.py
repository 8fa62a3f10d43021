"""From the name of a mode to its adapter."""

from __future__ import annotations

import contextlib
import os
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import torch

from compile_suite.aot.adapter import Aot
from compile_suite.dynamo.adapter import Dynamo
from compile_suite.eager.adapter import Eager
from compile_suite.eager.fake import Fake
from compile_suite.eager.float64 import Float64
from compile_suite.eager.poison import Poisoned
from compile_suite.inductor.adapter import Inductor
from compile_suite.model import Evidence, Refusal


class Adapter(Protocol):
    compiles: bool
    evidence: Evidence

    def watching(self) -> contextlib.AbstractContextManager[Any]:
        """Around the whole program."""

    def compile(self, function: Callable[..., Any], **options: Any) -> Callable[..., Any]: ...

    def calling(self) -> contextlib.AbstractContextManager[Any]:
        """Around each call of a region."""

    def readable(self, tensor: torch.Tensor) -> torch.Tensor: ...


def adapter_for(mode: str, cache: Path) -> Adapter:
    """Besides the users' modes there are ``repeat`` and ``float64 SEED``, which support the reference."""
    if mode.startswith("float64 "):
        return Float64(int(mode.split()[1]))
    if mode == "inductor":
        return Inductor(cache)
    simple: dict[str, Callable[[], Adapter]]
    simple = {"eager": Eager, "repeat": Poisoned, "fake": Fake, "dynamo": Dynamo, "aot": Aot}
    return simple[mode]() if mode in simple else Dynamo(load_backend(mode))


def load_backend(mode: str) -> Callable[..., Any]:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        backend = pkgutil.resolve_name(mode)
    except (Exception, SystemExit) as error:
        raise Refusal(f"cannot load the backend {mode}: {type(error).__name__}: {error}") from None
    if not callable(backend):
        raise Refusal(f"the backend {mode} is a {type(backend).__name__}, not a callable")
    return backend
