"""``check``: models and functions, with no test file and no baseline."""

from __future__ import annotations

import argparse

from compile_suite.cli.checking import Checking
from compile_suite.sources.check import CheckTarget


def check_command(arguments: argparse.Namespace) -> int:
    checking = Checking(arguments)
    keywords = tuple(name for name in ("dynamic", "fullgraph") if getattr(arguments, name))
    flags = (*(f"--{name}" for name in keywords), *checking.flags)
    targets = [
        CheckTarget(scenario=typed, options=checking.options, keywords=keywords, flags=flags)
        for typed in dict.fromkeys(arguments.targets)
    ]
    return checking.run([(target, device) for target in targets for device in checking.devices])
