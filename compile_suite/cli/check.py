"""``check``: models and functions, with no test file and no baseline."""

from __future__ import annotations

import argparse
from collections.abc import Iterable

from compile_suite.cli.checking import Checking, Task
from compile_suite.sources.check import CheckTarget


def check_targets(arguments: argparse.Namespace, checking: Checking, typed: Iterable[str]) -> list[CheckTarget]:
    keywords = tuple(name for name in ("dynamic", "fullgraph") if getattr(arguments, name))
    flags = (*(f"--{name}" for name in keywords), *checking.flags)
    return [
        CheckTarget(scenario=target, options=checking.options, keywords=keywords, flags=flags)
        for target in dict.fromkeys(typed)
    ]


def check_command(arguments: argparse.Namespace) -> int:
    checking = Checking(arguments)
    targets = check_targets(arguments, checking, arguments.targets)
    with checking.started() as launcher:
        tasks = [Task(target, device, checking.columns) for target in targets for device in checking.devices]
        return checking.run(launcher, tasks)
