"""What ``check`` and ``script`` share: programs that must pass, reported one by one, with no baseline."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from compile_suite.authoring import Options
from compile_suite.cli.progress import Progress
from compile_suite.execution.activity import doing
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_parallel
from compile_suite.execution.workers import HOST_GIB, fitting_workers
from compile_suite.expectations.baseline_file import Records
from compile_suite.expectations.verdict import verdict
from compile_suite.files.places import output_file
from compile_suite.files.results import Results, write_results
from compile_suite.model import Outcome, Policy, Refusal, Result, options
from compile_suite.model.variation import column_name, columns, parse_variations
from compile_suite.modes import DEFAULT_MODES, OWN, mode_named, parse_modes
from compile_suite.modes.ordering import in_order
from compile_suite.reporting.terminal import check_report
from compile_suite.reporting.text import plural, printable
from compile_suite.sources import source_of
from compile_suite.sources.source import Source

Task = tuple[Source[Any], str]  # with its device


class Checking:
    """Making one refuses bad options, before anything has run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self.progress = Progress()
        self.modes = parse_modes(arguments.mode, DEFAULT_MODES, arguments.backend_options)
        self.variations = parse_variations(arguments.vary, self.modes)
        self.timeout = options.parse_timeout(arguments.timeout)
        self._workers = options.parse_count(arguments.workers, "--workers") if arguments.workers else 0
        self._imports, self._cold = tuple(arguments.imports), arguments.cold
        self.devices = options.parse_devices(arguments.device or "cpu")
        rtol, atol = (options.parse_tolerance(getattr(arguments, name), f"--{name}") for name in ("rtol", "atol"))
        self.options = Options(strict=arguments.strict, rtol=rtol, atol=atol)
        repeated = {name: getattr(arguments, name) for name in ("rtol", "atol", "timeout")}
        self.flags = (  # for a rerun command
            *["--strict"] * arguments.strict,
            *(f"--{name}={value}" for name, value in repeated.items() if value),
            *(f"--import={module}" for module in arguments.imports),
        )
        self._json = output_file(arguments.json) if arguments.json else None
        self._json_as_typed = arguments.json or ""
        self._results = Results(complete=False)
        self._save()  # an earlier run's file must not pass for this run's

    def workers(self, host_gib: float = HOST_GIB) -> int:
        return self._workers or fitting_workers(self.devices, self._imports, host_gib=host_gib)

    def run(self, tasks: Sequence[Task]) -> int:
        """Returns the exit status."""
        cells, refused = self._results.cells, 0
        with contextlib.closing(Launcher(self._imports, self._cold)) as launcher:
            if sys.stderr.isatty():
                self.progress.say("starting torch")
            launcher.prepare((device, mode) for _, device in tasks for mode in self.modes)
            answers = in_parallel(launcher, self.timeout, self.workers() if len(tasks) > 1 else 1, tasks, self._cells)
            for done, (results, why) in enumerate(answers, 1):
                for result in results:
                    result.ok = verdict(result, Policy.MUST_PASS, Records(), None, accepting=False).ok
                cells += results
                self._results.complete = done == len(tasks)
                refused += bool(why)
                if why:
                    print(printable(f"compile-suite: {results[0].scenario}: {why}"), file=sys.stderr)
                else:
                    progress = f"[{done}/{len(tasks)}] " if len(tasks) > 1 else ""
                    print(f"{progress}{check_report(results)}\n", flush=True)
                self._save()
        if refused < len(tasks):
            passed = sum(cell.outcome is Outcome.PASS for cell in cells)
            skipped = sum(cell.outcome is Outcome.SKIP for cell in cells)
            aside = f", and {skipped} skipped" if skipped else ""
            print(f"torch {launcher.torch_version}: {passed} of {plural(len(cells) - skipped, 'cell')} pass{aside}")
        for command in self._shrink_commands(cells):
            print(printable(f"to find the line: {command}"))
        return 2 if refused else 0 if all(cell.ok for cell in cells) else 1

    def _shrink_commands(self, cells: Sequence[Result]) -> list[str]:
        failing = in_order(cell for cell in cells if cell.outcome.fails and "eager" not in cell.beneath)
        firsts = {(cell.scenario, cell.device): cell for cell in reversed(failing) if mode_named(cell.mode).compiles}
        commands = (source_of(cell).shrink_command(cell, self._json_as_typed) for cell in reversed(firsts.values()))
        return [*dict.fromkeys(commands)]

    def _cells(self, engine: Engine, task: Task) -> tuple[list[Result], str]:
        source, device = task
        chosen = columns(self.modes, self.variations)
        varied = [(replace(source, variation=variation), mode) for variation, mode in chosen]

        def check(number: int) -> Result:
            program, mode = varied[number]
            with doing(f"cell {number + 1} of {len(varied)} ({column_name(mode.name, program.variation)})"):
                return program.check(engine, mode, device)

        try:
            with self.progress.following(source.scenario):
                results = [*map(check, range(len(self.modes)))]
                if OWN not in self.modes and any(result.replaced_settings for result in results):
                    results.append(source.check(engine, OWN, device))
                return [*results, *map(check, range(len(self.modes), len(varied)))], ""
        except Refusal as refusal:  # the other programs still run
            cells = [program.cell(mode, device) for program, mode in varied]
            return [engine.unrun(cell, Outcome.INVALID, str(refusal)) for cell in cells], str(refusal)

    def _save(self) -> None:
        if self._json:
            write_results(self._json, self._results)
