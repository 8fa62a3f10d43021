"""Dynamo replaces the functions of ``numpy.random`` that it traces by ones that draw from torch's generator."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy
import torch
from torch.utils._pytree import tree_map_only

from compile_suite.standalone.reach import is_installed


def traced_draw(target: object) -> str:
    """The function's name, if this target of a node in Dynamo's graph is one."""
    function = getattr(target, "f", None)
    return function.__name__ if getattr(function, "__module__", "") == "torch._numpy.random" else ""  # type: ignore[union-attr]


@contextlib.contextmanager
def drawing_as_traced(names: Sequence[str], in_region: Callable[[], bool]) -> Iterator[None]:
    """Those draws are as valid as numpy's own. An eager run that makes the same can be compared in full."""
    modules = [*sys.modules.values()] if names else []  # in a fork, even touching them all costs milliseconds
    files = ((module, getattr(module, "__dict__", {}).get("__file__")) for module in modules)
    holders = [numpy.random, *(module for module, file in files if file and not is_installed(file))]
    with contextlib.ExitStack() as patches:
        for own in [getattr(numpy.random, name) for name in names]:
            for module in holders:  # as after ``from numpy.random import randn``
                for alias in [alias for alias, value in vars(module).items() if value is own]:
                    patches.enter_context(mock.patch.object(module, alias, _replacing(own, in_region)))
        yield


def _replacing(own: Any, in_region: Callable[[], bool]) -> Callable[..., Any]:
    from torch import _numpy as traced

    @functools.wraps(own)  # so a walk of the program's state finds what it would in the compiled run
    def draw(*args: Any, **kwargs: Any) -> Any:
        if in_region():
            with contextlib.suppress(NotImplementedError):  # Dynamo leaves such a call to numpy too
                theirs = tree_map_only(numpy.ndarray, lambda it: traced.ndarray(torch.from_numpy(it)), (args, kwargs))
                drawn = getattr(traced.random, own.__name__)(*theirs[0], **theirs[1])
                return drawn.tensor.numpy() if isinstance(drawn, traced.ndarray) else drawn
        return own(*args, **kwargs)

    return draw
