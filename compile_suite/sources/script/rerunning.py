"""The child's part of ``ending.py``."""

from __future__ import annotations

import contextlib
import os
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from compile_suite.execution.child import enter
from compile_suite.execution.effects import JOURNAL
from compile_suite.execution.jobs import Surroundings, graph_caches_of
from compile_suite.files.places import is_harness
from compile_suite.model import Mode
from compile_suite.standalone.compiler import INDUCTOR_SETTINGS, caching_in
from compile_suite.standalone.confinement import CONFINEMENT
from compile_suite.standalone.interception import Compiled, Depth, intercept
from compile_suite.standalone.reach import is_installed
from compile_suite.standalone.settings import truly_eager


class _Counting:
    def __init__(self, count: Callable[[], None]) -> None:
        self.depth, self._count = Depth(), count

    def note(self, compiled: Compiled) -> None:
        pass

    def call(self, compiled: Compiled, called: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        self._count()
        with self.depth.entered():
            return compiled.real(*args, **kwargs)


@contextlib.contextmanager
def forcing(mode: Mode, count: Callable[[], None], surroundings: Surroundings, stem: Path) -> Iterator[None]:
    """Each ``torch.compile`` gets the mode's backend, if it has one."""
    enter(surroundings)
    CONFINEMENT[-1].begin_run(stem.with_name("copies"), stem.with_suffix(JOURNAL), int)
    intercept(lambda: _Counting(count), os.getcwd(), is_harness)
    with (
        caching_in(graph_caches_of(stem)),
        torch._inductor.config.patch(INDUCTOR_SETTINGS),
        torch.compiler.set_stance(force_backend=mode.compiler.backend or None) if mode.compiles else truly_eager(),
    ):
        yield


def users_place(stack: traceback.StackSummary) -> str:
    frames = [frame for frame in stack if not is_installed(frame.filename)]
    return "".join(f" ({os.path.relpath(frame.filename)}:{frame.lineno})" for frame in frames[-1:])
