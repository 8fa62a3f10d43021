"""``check``: models and functions, with no test file and no baseline."""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import shlex
import sys
from dataclasses import dataclass

import psutil

from compile_suite.authoring import Options
from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Program
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.execution.process import Step
from compile_suite.model import Cell, Outcome, Refusal, Result, options
from compile_suite.model.modes import DEFAULT_MODES, parse_devices, parse_modes
from compile_suite.model.results_file import Results, write_results
from compile_suite.reporting.terminal import check_report
from compile_suite.reporting.text import plural, printable

_PROGRAM = "compile_suite.execution.check_program"


@dataclass(frozen=True)
class _Target:
    typed: str
    place: str
    is_file: bool
    function: str

    @classmethod
    def parse(cls, typed: str) -> _Target:
        place, _, function = typed.rpartition(":")
        if not place or not re.fullmatch(r"\w+(\.\w+)*", function):
            raise Refusal("a target is FILE.py:FUNCTION or package.module:FUNCTION")
        if not place.endswith(".py") and re.fullmatch(r"\w+(\.\w+)*", place):
            return cls(typed, place, False, function)
        if not os.path.isfile(place):
            raise Refusal(f"{place} is a folder" if os.path.isdir(place) else f"no such file: {place}")
        return cls(typed, os.path.abspath(place), True, function)


def _check(engine: Engine, target: _Target, cells: list[Cell], arguments: argparse.Namespace) -> list[Result]:
    keywords = {name: True for name in ("dynamic", "fullgraph") if getattr(arguments, name)}
    where = (target.place, target.is_file, target.function)
    program = Program(
        Step(f"{_PROGRAM}:load", where), Step(f"{_PROGRAM}:body", (*where, keywords)), Options(strict=arguments.strict)
    )
    folder = os.path.dirname(target.place) if target.is_file else os.getcwd()
    results = []
    for cell in cells:
        cell.origin = {**vars(target), "folder": folder, "options": keywords}
        results.append(engine.run(cell, program))
        results[-1].ok = results[-1].outcome is Outcome.PASS
    return results


def _cell(typed: str, device: str, mode: str, arguments: argparse.Namespace) -> Cell:
    flags = [f"--{name}" for name in ("dynamic", "fullgraph", "strict") if getattr(arguments, name)]
    flags += [f"--timeout={arguments.timeout}"] * bool(arguments.timeout)
    flags += [f"--import={module}" for module in arguments.imports]
    rerun = shlex.join(["compile-suite", "check", typed, f"--mode={mode}", f"--device={device}", *flags])
    return Cell(scenario=typed, mode=mode, device=device, family="check", source="check", rerun=rerun)


def check_command(arguments: argparse.Namespace) -> int:
    modes = DEFAULT_MODES if arguments.mode is None else parse_modes(arguments.mode)
    devices = parse_devices(arguments.device or "cpu")
    timeout = options.parse_timeout(arguments.timeout)
    json = options.output_file(arguments.json) if arguments.json else None
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else psutil.cpu_count() or 1
    workers = options.parse_count(arguments.workers or str(cores), "--workers")
    tasks = [(typed, device) for typed in dict.fromkeys(arguments.targets) for device in devices]
    run, refused = Results(complete=False), 0

    with contextlib.closing(Launcher(tuple(arguments.imports), arguments.cold)) as launcher:

        def work(engine: Engine, task: tuple[str, str]) -> tuple[list[Result], str]:
            cells = [_cell(*task, mode, arguments) for mode in modes]
            try:
                return _check(engine, _Target.parse(task[0]), cells, arguments), ""
            except Refusal as refusal:  # the other targets still run
                why, torch = str(refusal), launcher.torch_version
                return [Result(**vars(c), torch=torch, outcome=Outcome.INVALID, message=why) for c in cells], why

        if json:
            write_results(json, run)
        launcher.prepare((device, mode) for device in devices for mode in modes)
        for done, (results, why) in enumerate(in_parallel(launcher, timeout, workers, tasks, work), 1):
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
