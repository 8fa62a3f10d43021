"""How small an error the comparison catches, and how often it is red with no fault: docs/reference/performance.md."""

from __future__ import annotations

import argparse
import contextlib
import functools
import itertools
import os
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from accuracy_programs import PROGRAMS, train_gpt

from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_turn
from compile_suite.execution.runner import ForkingRunner
from compile_suite.isolation.messages import Request, request
from compile_suite.model import Cell, Origin, Outcome, Result
from compile_suite.modes import mode_named
from compile_suite.reporting.text import aligned

Answer = TypeVar("Answer")

DTYPES = ("float64", "float32", "float16", "bfloat16")
FAULTS = ("result", "gradient", "element")
SIZES = tuple(step * 10**power for power in range(6) for step in (1, 2, 5))  # in a million


def _load() -> None:
    """Unpickling this function imports the programs."""


@dataclass(frozen=True, kw_only=True)
class Sample(Program):
    name: str
    seed: int
    dtype: str = "float32"

    def loading(self) -> Request[None]:
        return request(_load)

    def origin(self) -> Origin:
        return Origin()

    def body(self, driver: Any) -> None:
        import torch

        from compile_suite import Run

        torch.manual_seed(self.seed)
        if self.name == "gpt":
            return train_gpt(Run(driver))
        torch.set_default_dtype(getattr(torch, self.dtype))
        function, args = PROGRAMS[self.name]()
        torch.set_default_dtype(torch.float32)
        driver.attempt(driver.region(function, {})(args, {}))

    def run(self, engine: Engine, mode: str) -> Result:
        return engine.run(Cell(scenario=f"{self.name}[{self.dtype}-{self.seed}]", mode=mode, device="cpu"), self)


def _smallest_caught(engine: Engine, sample: Sample, fault: str) -> float:
    """By bisection, since a fault that is caught is also caught when it is larger."""
    low, high = 0, len(SIZES)
    while low < high:
        middle = (low + high) // 2
        caught = sample.run(engine, f"accuracy_faults:{fault}_{SIZES[middle]}").outcome is Outcome.MISMATCH
        low, high = (low, middle) if caught else (middle + 1, high)
    return SIZES[low] / 1e6 if low < len(SIZES) else float("inf")


def _each(launcher: Launcher, samples: Sequence[Sample], work: Callable[[Engine, Sample], Answer]) -> list[Answer]:
    runner = ForkingRunner(launcher)

    def answer(sample: Sample) -> Answer:
        with contextlib.closing(Engine(runner, 600)) as engine:
            return work(engine, sample)

    return list(in_turn((functools.partial(answer, sample) for sample in samples), os.cpu_count() or 1))


def _percent(size: float) -> str:
    return f"{size * 100:g}%" if size < 1 else "missed"


def false_alarms(launcher: Launcher, samples: Sequence[Sample]) -> bool:
    rows = _each(launcher, samples, lambda engine, sample: [sample.run(engine, mode) for mode in ("aot", "inductor")])
    cells = list(itertools.chain(*rows))
    red = [cell for cell in cells if cell.outcome is not Outcome.PASS]
    for cell in red:
        print(f"{cell.scenario} in {cell.mode}: {cell.outcome}: {cell.message}")
    print(f"with no fault: {len(red)} of {len(cells)} cells are red", flush=True)
    return not red


def planted_faults(launcher: Launcher, samples: Sequence[Sample]) -> bool:
    found = _each(launcher, samples, lambda engine, sample: [_smallest_caught(engine, sample, f) for f in FAULTS])
    table = [["dtype", *(f"{fault}: median, 9 in 10, worst" for fault in FAULTS)]]
    for dtype in dict.fromkeys(sample.dtype for sample in samples):
        table.append([dtype])
        for index in range(len(FAULTS)):
            sizes = sorted((row[index], s.name) for s, row in zip(samples, found, strict=True) if s.dtype == dtype)
            marks = (statistics.median_high(sizes), sizes[-1 - len(sizes) // 10], sizes[-1])
            table[-1].append(f"{', '.join(_percent(size) for size, _ in marks)} ({sizes[-1][1]})")
    print("\n".join(["the smallest error that is caught:", *aligned(table)]), flush=True)
    return all(row[0] <= 2e-5 for sample, row in zip(samples, found, strict=True) if sample.dtype == "float32")


def training(launcher: Launcher, seeds: int) -> bool:
    modes = ("aot", "inductor", "accuracy_faults:layer_50000")
    samples = [Sample(name="gpt", seed=seed) for seed in range(seeds)]
    rows = _each(launcher, samples, lambda engine, sample: [sample.run(engine, mode) for mode in modes])
    right = []
    for mode, wanted, cells in zip(modes, ("pass", "pass", "mismatch"), zip(*rows, strict=True), strict=True):
        for cell in cells:
            right.append(cell.outcome == wanted)
            print(*[] if right[-1] else [f"{cell.scenario} in {mode}: {cell.outcome}: {cell.message}\n"], end="")
        print(f"GPT in {mode}: {wanted} on {sum(right[-seeds:])} of {seeds} seeds", flush=True)
    return all(right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("alarms", "faults", "training"), action="append")
    parser.add_argument("--program", choices=PROGRAMS, action="append")
    parser.add_argument("--dtype", choices=DTYPES, action="append")
    parser.add_argument("--seeds", type=int, help="default: 3 for alarms and 10 for training; faults use one")
    given = parser.parse_args()

    def samples(seeds: int) -> list[Sample]:
        grid = itertools.product(given.program or PROGRAMS, given.dtype or DTYPES, range(seeds))
        return [Sample(name=name, dtype=dtype, seed=seed) for name, dtype, seed in grid]

    with contextlib.closing(Launcher()) as launcher:
        launcher.prepare([("cpu", mode_named("inductor"))])
        parts = {
            "alarms": lambda: false_alarms(launcher, samples(given.seeds or 3)),
            "faults": lambda: planted_faults(launcher, samples(1)),
            "training": lambda: training(launcher, given.seeds or 10),
        }
        held = [parts[part]() for part in given.part or parts]
    return 0 if all(held) else 1


if __name__ == "__main__":
    import accuracy  # a child finds the programs by this name

    sys.exit(accuracy.main())
