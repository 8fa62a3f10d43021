"""Checks the programs of a batch, each in a graph of its own, with their C++ kernels built together. No torch."""

from __future__ import annotations

import contextlib
import functools
import shutil
from collections.abc import Sequence
from dataclasses import replace

from compile_suite.caches.pool import KernelPool
from compile_suite.execution.engine import Engine
from compile_suite.execution.pool import in_turn
from compile_suite.execution.runner import Runner
from compile_suite.model import Cell, Outcome, Result
from compile_suite.modes import mode_named
from compile_suite.shrinking.candidate import Candidate


def screen(runner: Runner, cells: Sequence[tuple[Cell, Candidate]], timeout: float, beneath: bool) -> list[Result]:
    """A run stops at its first gross difference, since shrinking needs no more."""

    def check(cell: Cell, program: Candidate) -> Result:
        with contextlib.closing(Engine(runner, timeout, stops_early=True)) as engine:
            return engine.run(cell, program, beneath)

    if sum(mode_named(cell.mode).builds_kernels and cell.device == "cpu" for cell, _ in cells) < 2:
        return [check(*pair) for pair in cells]
    pool = KernelPool(runner.new_stem().parent)

    def check_in_pool(member: int) -> Result:
        cell, program = cells[member]
        try:
            return check(cell, replace(program, kernel_pool=pool.folder))
        finally:
            pool.leave(member)

    members = range(len(cells))
    for member in members:
        pool.join(member)
    pooled = [*in_turn((functools.partial(check_in_pool, member) for member in members), len(cells))]
    shutil.rmtree(pool.folder, ignore_errors=True)
    # Waiting for the others takes time, which is no fault.
    return [check(*pair) if it.outcome is Outcome.TIMEOUT else it for pair, it in zip(cells, pooled, strict=True)]
