"""``check``: models and functions, with no test file and no baseline."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys

import psutil

from compile_suite.authoring import Options
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.expectations.verdict import verdict
from compile_suite.files.places import output_file
from compile_suite.files.results import Results, write_results
from compile_suite.model import Outcome, Refusal, Result, options
from compile_suite.modes import DEFAULT_MODES, OWN, parse_modes
from compile_suite.reporting.terminal import check_report
from compile_suite.reporting.text import plural, printable
from compile_suite.sources.check import CheckTarget


def _target(typed: str, arguments: argparse.Namespace) -> CheckTarget:
    keywords = tuple(name for name in ("dynamic", "fullgraph") if getattr(arguments, name))
    flags = [f"--{name}" for name in keywords] + ["--strict"] * arguments.strict
    flags += [f"--timeout={arguments.timeout}"] * bool(arguments.timeout)
    flags += [f"--import={module}" for module in arguments.imports]
    return CheckTarget(scenario=typed, options=Options(strict=arguments.strict), keywords=keywords, flags=tuple(flags))


def check_command(arguments: argparse.Namespace) -> int:
    modes = DEFAULT_MODES if arguments.mode is None else parse_modes(arguments.mode)
    devices = options.parse_devices(arguments.device or "cpu")
    timeout = options.parse_timeout(arguments.timeout)
    json = output_file(arguments.json) if arguments.json else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    workers = options.parse_count(arguments.workers or str(cores), "--workers")
    tasks = [(typed, device) for typed in dict.fromkeys(arguments.targets) for device in devices]
    run, refused = Results(complete=False), 0

    with contextlib.closing(Launcher(tuple(arguments.imports), arguments.cold)) as launcher:

        def work(engine: Engine, task: tuple[str, str]) -> tuple[list[Result], str]:
            target = _target(task[0], arguments)
            cells = [target.cell(mode, task[1]) for mode in modes]
            try:
                results = [engine.run(cell, target) for cell in cells]
                if OWN not in modes and any(result.replaced_settings for result in results):
                    results.append(engine.run(target.cell(OWN, task[1]), target))
                return results, ""
            except Refusal as refusal:  # the other targets still run
                return [engine.unrun(cell, Outcome.INVALID, str(refusal)) for cell in cells], str(refusal)

        if json:
            write_results(json, run)
        launcher.prepare((device, mode) for device in devices for mode in modes)
        for done, (results, why) in enumerate(in_parallel(launcher, timeout, workers, tasks, work), 1):
            for result in results:
                result.ok = verdict(result, CheckTarget.policy, {}, None, accepting=False).ok
            run.cells += results
            run.complete = done == len(tasks)
            refused += bool(why)
            if why:
                print(printable(f"compile-suite: {results[0].scenario}: {why}"), file=sys.stderr)
            else:
                progress = f"[{done}/{len(tasks)}] " if len(tasks) > 1 else ""
                print(f"{progress}{check_report(results)}\n", flush=True)
            if json:
                write_results(json, run)
    red = sum(not result.ok for result in run.cells)
    if refused < len(tasks):
        print(f"torch {launcher.torch_version}: {len(run.cells) - red} of {plural(len(run.cells), 'cell')} pass")
    return 2 if refused else 1 if red else 0
