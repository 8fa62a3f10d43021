"""``shrink``: from a failing target or results file to a line, a short script and a way round."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from compile_suite.authoring import Options
from compile_suite.cli.check import check_targets
from compile_suite.cli.checking import Checking
from compile_suite.cli.results import warn
from compile_suite.devices.provenance import provenance
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.expectations.verdict import with_verdict
from compile_suite.files.generated import check_folder, free_name, note_written
from compile_suite.files.results import Results, read_with_private
from compile_suite.files.saving import ResultsFile
from compile_suite.isolation.patience import Abandoned, until
from compile_suite.isolation.process import Lost
from compile_suite.model import Mode, Outcome, Policy, Refusal, Result, options
from compile_suite.model.outcome import ONLY_IF_STRICT
from compile_suite.model.patterns import matches
from compile_suite.model.variation import columns, variation_named
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import in_order
from compile_suite.reporting.merge import merge
from compile_suite.reporting.shrunk import shrunk_lines
from compile_suite.reporting.text import plural, printable
from compile_suite.shrinking.shrinker import Bench, Shrinker
from compile_suite.sources import MISREGISTERED, origin_of, source_of
from compile_suite.sources.source import Source
from compile_suite.standalone.kernel import guard_in_force

_DEFAULT_SECONDS = 600.0  # for each failure
_NEEDS_RANKS = "it needs several ranks; compile-suite repro writes a script for torchrun from its results file"


class Task(NamedTuple):
    """A program, and the modes in which to look for its failure, the lowest first."""

    name: str
    program: Source[Any]
    device: str
    modes: Sequence[Mode]
    stored: Result | None = None  # the failure, if a results file has it


def shrink_command(arguments: argparse.Namespace) -> int:
    minutes = options.parse_minutes(arguments.minutes)
    files = [Path(typed) for typed in arguments.targets if Path(typed).is_file() or not re.search(r":[\w.]+$", typed)]
    if script := next((file for file in files if file.suffix == ".py"), None):
        raise Refusal(f"{script} names no function: a target is FILE.py:FUNCTION")
    check_folder(arguments.out)
    saved = ResultsFile(Path(arguments.json or free_name(arguments.out / "results.json", files)), files)
    merged = merge(files, read_with_private)
    if files and not merged.cells:
        raise Refusal(f"there is no cell in {', '.join(map(str, files))}")
    checking = Checking(argparse.Namespace(**vars(arguments) | {"json": None}))
    results = Results(cells=merged.cells, complete=not merged.gaps, core_operators=merged.core, provenance=provenance())
    results.replay = next((run.replay for run in merged.runs if run.replay), {})
    command = _Command(arguments, checking, results, saved, minutes)
    tasks = command.stored_tasks() if files else []
    for target in check_targets(arguments, checking, [it for it in arguments.targets if Path(it) not in files]):
        for device in checking.devices:
            for variation in checking.variations:
                modes = [mode for varied, mode in columns(checking.modes, checking.variations) if varied == variation]
                tasks.append(Task(target.scenario, replace(target, variation=variation), device, modes))
    try:
        command.run(tasks)
    finally:
        if command.save():
            print(printable("\n".join([f"results: {saved.path}", *saved.notices()])))
    warn(merged.gaps)
    return max(command.status, int(merged.stopped))


class _Command:
    def __init__(
        self, arguments: argparse.Namespace, checking: Checking, results: Results, file: ResultsFile, minutes: float
    ) -> None:
        self.status, self._file, self._unfinished = 0, file, 0
        self._arguments, self._checking, self._results = arguments, checking, results
        self._seconds = minutes * 60
        self._imports = dict.fromkeys(arguments.imports)
        self._done: set[object] = set()

    def save(self, is_last: bool = True) -> bool:
        """Says whether there was anything to save."""
        results, is_named = self._results, bool(self._arguments.json)
        if not (is_named or any(part.shrunk for cell in results.cells for part in cell.parts)):
            return False
        results = replace(results, complete=results.complete and not self._unfinished)
        self._file.update(results) if is_named and not is_last else self._file.save(results)
        for path in [] if is_named else filter(None, [self._file.path, self._file.private]):
            note_written(path)
        return True

    def stored_tasks(self) -> list[Task]:
        """One for each distinct failure of a program, in the lowest layer that has it."""
        arguments, failures = self._arguments, dict[object, Result]()
        cells = [
            cell
            for cell in in_order(self._results.cells)
            if (not arguments.mode or cell.mode in [mode.name for mode in self._checking.modes])
            and (not arguments.device or cell.device in self._checking.devices)
            and (not arguments.scenario or any(matches(it, cell.scenario) for it in arguments.scenario))
        ]
        if not cells:
            raise Refusal("no cell of the results has the mode, device and scenario that were asked for")
        for cell in cells:
            for part in (part for part in cell.parts if part.outcome.fails):
                failures.setdefault((part.scenario, part.device, part.signature), part)
            if not cell.outcome.fails and not cell.ok:
                self._say(
                    1, f"{cell.scenario} [{cell.column}]: nothing to shrink, since '{cell.outcome}' is no failure"
                )
        if not failures:
            self._say(0, f"nothing to shrink: no cell of {plural(len(cells), 'cell')} differs from eager")
        return [task for failure in failures.values() for task in self._task_for(failure)]

    def _task_for(self, failure: Result) -> list[Task]:
        name, mode = " ".join(filter(None, [failure.scenario, failure.sample_name])), _mode_of(failure)
        try:
            if not mode.compiles:
                raise Refusal(f"the mode {mode.name} compiles nothing")
            origin = origin_of(failure)
            if failure.origin.get("artifact"):
                raise Refusal("a .pt2 file cannot be taken apart; shrink the target itself, in the same mode")
            program = source_of(failure).restored(failure, origin)
        except Refusal as refusal:
            self._say(1, f"{name} [{failure.column}]: not shrunk: {refusal}")
            return []
        first = failure.first_difference  # an older file does not say whether the run was strict
        strict = origin.strict or bool(first and first.kind in ONLY_IF_STRICT)
        timeout = self._checking.timeout if self._arguments.timeout else origin.timeout
        chosen = Options(rtol=origin.rtol, atol=origin.atol, strict=strict, timeout=timeout, ranks=origin.ranks)
        self._imports |= dict.fromkeys(origin.imports)
        lower = [layer for layer in mode.layers[:-1] if failure.beneath.get(layer.name) is failure.outcome]
        program = replace(program, options=chosen, variation=variation_named(failure.variation))
        return [Task(name, program, failure.device, [*lower, mode], failure)]

    def run(self, tasks: list[Task]) -> None:
        if not tasks:
            return
        self._unfinished = sum(not task.stored for task in tasks)
        if any(task.program.confined for task in tasks):
            self._checking.progress.say(f"the recorded calls are confined by {guard_in_force()}")
        with contextlib.closing(Launcher(tuple(self._imports), self._arguments.cold)) as launcher:
            self._checking.progress.say("starting torch")
            launcher.prepare((task.device, mode) for task in tasks for mode in task.modes)
            runner = ForkingRunner(launcher)
            engine = Engine(runner, self._checking.timeout, stops_early=True)
            bench = Bench(
                launcher,
                runner,
                engine,
                self._checking.workers(),
                self._arguments.out,
                self._arguments.bisect,
                self._checking.progress.say,
            )
            for index, task in enumerate(tasks):
                left = self._seconds - self._checking.progress.seconds
                try:
                    self._shrink(bench, task, left / (len(tasks) - index) if self._seconds else _DEFAULT_SECONDS)
                except Refusal as refusal:  # the other programs are still shrunk
                    print(printable(f"compile-suite: {task.name}: {refusal}"), file=sys.stderr)
                    self.status = 2
                except Abandoned:
                    self._results.complete = False
                    self._say(1, f"{task.name}: the time ran out before it was checked; give it more --minutes")
                except Lost as lost:
                    self._say(1, f"{task.name}: not shrunk: {lost}\n{lost.stack}")
                self._unfinished -= not task.stored
                self.save(is_last=False)

    def _shrink(self, bench: Bench, task: Task, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with until(lambda: time.monotonic() > deadline):
            failure = self._failure_of(bench.engine, task)
        if not failure:
            return
        heading = f"{task.name} on {task.device}: {failure.outcome} in {failure.column}"
        if (key := (task.name, task.device, failure.signature)) in self._done:
            return self._say(1, f"{heading}, as above")
        self._done.add(key)
        self._say(1, f"{heading}\n  {failure.message}")
        if failure.is_misregistered:
            return self._say(1, f"  not shrunk: {MISREGISTERED}")
        if "eager" in failure.beneath or not _mode_of(failure).compiles:
            return self._say(1, "  not shrunk: it fails with nothing compiled")
        if task.program.options.ranks > 1:
            task = task._replace(program=replace(task.program, options=replace(task.program.options, ranks=1)))
            with until(lambda: time.monotonic() > deadline):
                alone = bench.engine.run(task.program.cell(_mode_of(failure), task.device), task.program, beneath=False)
            if alone.signature != failure.signature:
                return self._say(1, f"  not shrunk: {_NEEDS_RANKS}")
            self._say(1, "  it fails alike on one rank, so that is what is shrunk")
            task, failure = task._replace(stored=task.stored or failure), alone
        named = replace(
            failure, scenario=(task.stored or failure).scenario, sample_name=(task.stored or failure).sample_name
        )
        shrinker = Shrinker(bench, task.program, named, deadline - time.monotonic())
        (task.stored or failure).shrunk = shrinker.shrunk
        try:
            shrinker.run()
        finally:
            self._say(1, "\n".join([*(f"  {line}" for line in shrunk_lines(shrinker.shrunk)), ""]))

    def _failure_of(self, engine: Engine, task: Task) -> Result | None:
        """A stored failure is run again too, so that what is shrunk fails on this torch."""
        results: list[Result] = []
        for mode in task.modes:
            self._checking.progress.say(f"checking {task.name} in {mode.name}")
            result = engine.run(task.program.cell(mode, task.device), task.program, beneath=False)
            results.append(with_verdict(result, Policy.MUST_PASS))
            self._results.cells += [] if task.stored else [result]
            self.save(is_last=False)
            is_other = task.stored and mode is not task.modes[-1] and result.signature != task.stored.signature
            if result.outcome.fails and not is_other and not result.limits:
                return result
        if limited := next((result for result in results if result.outcome.fails), None):
            return limited
        worst = next((result for result in results if result.outcome is not Outcome.PASS), None)
        variation = task.program.variation
        varied = ", forward only" * variation.forward_only + f" with --vary {variation.vary}" * variation.is_added
        state = f"{worst.outcome} in {worst.mode} ({worst.message})" if worst else f"passes in {_names(task.modes)}"
        state += f" with torch {results[0].torch} here, though the results file has it fail" * bool(task.stored)
        self._say(
            int(not all(it.ok for it in results)), f"{task.name} on {task.device}{varied}: {state}; nothing to shrink"
        )
        return None

    def _say(self, status: int, text: str) -> None:
        self.status = max(self.status, status)
        print(printable(text), flush=True)


def _mode_of(result: Result) -> Mode:
    return mode_named(result.mode, result.backend_options)


def _names(modes: Sequence[Mode]) -> str:
    return ", ".join(mode.name for mode in modes)
