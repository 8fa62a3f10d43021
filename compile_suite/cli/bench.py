"""``bench``: check each target, and then time it beside eager."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace

from compile_suite.cli.check import check_targets, checking_of
from compile_suite.cli.checking import Checked, Checking, Task
from compile_suite.execution.launcher import Launcher
from compile_suite.expectations.verdict import with_verdict
from compile_suite.model import Refusal
from compile_suite.model.options import parse_positive
from compile_suite.model.variation import variation_named
from compile_suite.modes import INDUCTOR
from compile_suite.sources.bench import BenchTarget
from compile_suite.timing.bench import Bench

_SECONDS = 8.0


def bench_command(arguments: argparse.Namespace) -> int:
    at_least = parse_positive(arguments.at_least, "--at-least")
    seconds = parse_positive(arguments.seconds, "--seconds") or _SECONDS
    checking = checking_of(arguments, [INDUCTOR])
    if idle := [mode.name for mode in checking.modes if not mode.compiler.owed.values]:
        raise Refusal(f"the mode {idle[0]} computes nothing, so there is nothing to time")
    if alike := [it.vary for it in checking.variations if it.every_backward or it.warm]:
        raise Refusal(f"--vary {alike[0]} adds no other calls to time, so it is for check alone")
    checking.flags += (f"--at-least={at_least}",) * bool(at_least)
    checking.flags += (f"--seconds={seconds:g}",) * bool(arguments.seconds)
    targets = check_targets(arguments, checking, arguments.targets, BenchTarget)
    with checking.started() as launcher:
        tasks = [Task(target, device, checking.columns) for target in targets for device in checking.devices]
        checked = [*checking.checked(launcher, tasks)]  # all of them, so that none runs beside a timing
        return checking.report(launcher, _timed(checking, launcher, checked, seconds, at_least), len(tasks))


def _timed(
    checking: Checking, launcher: Launcher, checked: Sequence[Checked], seconds: float, at_least: float | None
) -> Iterator[Checked]:
    for done in checked:
        target = done.task.source
        assert isinstance(target, BenchTarget)
        for cell in (cell for cell in done.cells if cell.outcome.agrees):
            subject = f"{cell.scenario} on {cell.device}, {cell.column}"
            bench = Bench(launcher, checking.timeout, seconds, at_least, checking.progress.about(subject))
            with checking.progress.following(subject):
                bench.time(replace(target, variation=variation_named(cell.variation)), cell)
            with_verdict(cell, target.policy)
            checking.save()
        yield done
