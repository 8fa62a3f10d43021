"""``script --ranks``: a program that is written for torchrun."""

from __future__ import annotations

import argparse
import math
import os
import random
from collections.abc import Callable
from dataclasses import replace

from compile_suite.cli.checking import Checking, Task
from compile_suite.model import Refusal, Result
from compile_suite.model.variation import PLAIN
from compile_suite.modes import EAGER, OWN, mode_named, mode_order
from compile_suite.reporting.text import plural, printable
from compile_suite.sources.ranked.job import RankedJob
from compile_suite.sources.ranked.program import ScriptOnRanks
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.starting import own_arguments
from compile_suite.standalone.kernel import guard_in_force, has_seccomp, landlock_version


def check_on_ranks(
    arguments: argparse.Namespace,
    checking: Checking,
    command: list[str],
    most_calls: int,
    on_red: Callable[[Result], None],
) -> int:
    if not (landlock_version() and has_seccomp()):
        raise Refusal("--ranks also runs the script in eager, and only Linux's Landlock and seccomp can confine that")
    if arguments.budget:
        raise Refusal("with --ranks every call is checked, so there is no --budget; --stop-after ends a long job")
    name, asked = own_arguments(command)[0], checking.modes if arguments.mode else ()
    program = ScriptOnRanks(
        scenario=os.path.basename(name).replace("[", "("),  # a bracket would begin a variant
        family=os.path.basename(name),
        options=checking.options,
        command=tuple(command),
        seed=random.randrange(2**31),
        flags=(*checking.flags, *[f"--stop-after={most_calls}"] * bool(most_calls)),
    )
    with checking.started() as launcher:
        launcher.prepare((device, mode) for device in checking.devices for mode in (*asked, EAGER))
        job = RankedJob(program, Checkers(launcher, checking.timeout, on_red, checking.progress), OWN in asked)
        job.run(most_calls, checking.timeout if arguments.timeout else math.inf)
        if isinstance(own := job.result(), str):
            raise Refusal(f"{name}: {own}")
        if arguments.device and own.device not in checking.devices:
            raise Refusal(f"{name} has its tensors on {own.device}, and --device cannot move them")
        made = f"{'was stopped after' if job.was_stopped else 'made'} {plural(job.calls, 'compiled call')}"
        lines = [f"compile-suite: {name} {made} on {plural(checking.options.ranks, 'rank')}"]
        print(printable("\n".join(["", *lines, f"its eager twin ran confined by {guard_in_force()}", ""])), flush=True)
        modes = sorted({mode_named(own.mode), *asked}, key=lambda it: mode_order(it.name))
        columns = [(PLAIN, mode) for mode in modes] + [it for it in checking.columns if it[0]]
        checking.results.cells.clear()
        kept = replace(job.checker.kept(), results={own.mode: own}, seen=job.calls)
        return checking.run(launcher, [Task(kept, own.device, columns)])
