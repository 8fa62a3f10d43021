"""What ``check``, ``bench`` and ``script`` share: programs that must pass, reported one by one, with no baseline."""

from __future__ import annotations

import argparse
import contextlib
import sys
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from compile_suite.authoring import Options
from compile_suite.cli.progress import Progress
from compile_suite.devices.provenance import provenance
from compile_suite.execution.activity import doing
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.workers import fitting_workers, from_engines
from compile_suite.expectations.verdict import with_verdict
from compile_suite.files.results import Results
from compile_suite.files.saving import ResultsFile
from compile_suite.model import Mode, Outcome, Refusal, Result, options
from compile_suite.model.variation import Variation, column_name, columns, parse_variations
from compile_suite.modes import DEFAULT_MODES, OWN, mode_named, parse_modes
from compile_suite.modes.ordering import in_order
from compile_suite.reporting.terminal import check_report
from compile_suite.reporting.text import headline, plural, printable
from compile_suite.sources import source_of
from compile_suite.sources.source import Source

_MOST_SHOWN = 200  # characters of a cell's line; the report has the rest


class Task(NamedTuple):
    source: Source[Any]
    device: str
    columns: Sequence[tuple[Variation, Mode]]


class Checked(NamedTuple):
    task: Task
    cells: list[Result]
    refusal: str  # why the program could not be run, if it could not


class Checking:
    """Making one refuses bad options, before anything has run or is written."""

    def __init__(
        self, arguments: argparse.Namespace, inputs: Sequence[Path] = (), default: Sequence[Mode] = DEFAULT_MODES
    ) -> None:
        self.progress = Progress()
        self.modes = parse_modes(arguments.mode, default, arguments.backend_options)
        self.variations = parse_variations(arguments.vary, self.modes, getattr(arguments, "forward_only", False))
        self.columns = columns(self.modes, self.variations)
        self.timeout = options.parse_timeout(arguments.timeout)
        self._workers = options.parse_count(arguments.workers, "--workers") if arguments.workers else 0
        self._imports, self._cold = tuple(arguments.imports), arguments.cold
        self.devices = options.parse_devices(arguments.device or "cpu")
        rtol, atol = (options.parse_tolerance(getattr(arguments, name), f"--{name}") for name in ("rtol", "atol"))
        ranks = options.parse_ranks(getattr(arguments, "ranks", None))
        self.options = Options(strict=arguments.strict, rtol=rtol, atol=atol, ranks=ranks)
        repeated = {name: getattr(arguments, name) for name in ("rtol", "atol", "timeout")}
        self.flags = (  # for a rerun command
            *[f"--ranks={ranks}"] * bool(ranks),
            *["--strict"] * arguments.strict,
            *(f"--{name}={value}" for name, value in repeated.items() if value),
            *(f"--import={module}" for module in arguments.imports),
        )
        self.file = ResultsFile(Path(arguments.json), inputs) if arguments.json else None
        self._json_as_typed = arguments.json or ""
        self.results = Results(complete=False, provenance=provenance() if self.file else None)

    def workers(self) -> int:
        return self._workers or max(1, fitting_workers(self.devices, self._imports) // max(1, self.options.ranks))

    @contextlib.contextmanager
    def started(self) -> Iterator[Launcher]:
        """However the work ends, its processes and its scratch folder go, and its results are saved."""
        with contextlib.closing(Launcher(self._imports, self._cold)) as launcher:
            self.save()  # an earlier run's file must not pass for this run's
            try:
                yield launcher
            finally:
                if self.file:
                    self.file.save(self.results)
                    for notice in self.file.notices():
                        print(printable(notice), file=sys.stderr)

    def save(self) -> None:
        if self.file:
            self.file.update(self.results)

    def run(self, launcher: Launcher, tasks: Sequence[Task]) -> int:
        """Returns the exit status."""
        with contextlib.closing(self.checked(launcher, tasks)) as checked:
            return self.report(launcher, checked, len(tasks))

    def checked(self, launcher: Launcher, tasks: Sequence[Task]) -> Generator[Checked, None, None]:
        of_task: dict[int, list[Result]] = defaultdict(list)
        if sys.stderr.isatty():
            self.progress.say("starting torch")
        if not launcher.torch_version:
            launcher.prepare((task.device, mode) for task in tasks for mode in self.modes)
        workers = self.workers() if len(tasks) > 1 else 1
        with contextlib.closing(from_engines(launcher, self.timeout, workers, [*enumerate(tasks)], self._work)) as work:
            for number, answer in work:
                if isinstance(answer, Result):
                    of_task[number].append(with_verdict(answer, tasks[number].source.policy))
                    self.results.cells.append(answer)
                    self.save()
                else:
                    yield Checked(tasks[number], of_task[number], answer)

    def report(self, launcher: Launcher, checked: Iterable[Checked], tasks: int) -> int:
        cells, refused = self.results.cells, 0
        for done, (task, its_cells, refusal) in enumerate(checked, 1):
            refused += bool(refusal)
            if refusal:
                print(printable(f"compile-suite: {task.source.scenario}: {refusal}"), file=sys.stderr)
            else:
                print(f"[{done}/{tasks}] " * (tasks > 1) + f"{check_report(its_cells)}\n", flush=True)
        self.results.complete = True
        if refused < tasks:
            passed = sum(cell.outcome is Outcome.PASS and cell.ok for cell in cells)
            skipped = sum(cell.outcome is Outcome.SKIP for cell in cells)
            aside = f", and {skipped} skipped" if skipped else ""
            print(f"torch {launcher.torch_version}: {passed} of {plural(len(cells) - skipped, 'cell')} pass{aside}")
        for command in self._shrink_commands(cells):
            print(printable(f"to find the line: {command}"), flush=True)
        return 2 if refused else 0 if all(cell.ok for cell in cells) else 1

    def _shrink_commands(self, cells: Sequence[Result]) -> list[str]:
        failing = in_order(cell for cell in cells if cell.origin and "eager" not in cell.beneath)
        failing = [cell for cell in failing if not cell.origin.get("artifact")]  # a file cannot be taken apart
        firsts = {(cell.scenario, cell.device): cell for cell in reversed(failing) if mode_named(cell.mode).compiles}
        commands = (source_of(cell).shrink_command(cell, self._json_as_typed) for cell in reversed(firsts.values()))
        return [*dict.fromkeys(filter(None, commands))]

    def _work(self, engine: Engine, numbered: tuple[int, Task]) -> Iterator[tuple[int, Result | str]]:
        """Each cell as it finishes, and last why the program was refused, or an empty string."""
        number, (source, device, chosen) = numbered
        modes = [mode for variation, mode in chosen if not variation.is_added]
        waiting = [(replace(source, variation=variation), mode) for variation, mode in chosen]
        results: list[Result] = []
        try:
            with self.progress.following(source.scenario):
                for program, mode in waiting:  # it may grow meanwhile
                    with doing(
                        f"cell {len(results) + 1} of {len(waiting)} ({column_name(mode.name, program.variation)})"
                    ):
                        results.append(result := program.check(engine, mode, device))
                    state = headline(result) if result.message else result.outcome
                    self.progress.say(f"{source.scenario} on {device}, {result.column}: {state}"[:_MOST_SHOWN])
                    yield number, result
                    is_replaced = OWN not in modes and any(it.replaced_settings for it in results)
                    if len(results) == len(modes) and is_replaced:
                        waiting.insert(len(results), (program, OWN))
        except Refusal as refusal:  # the other programs still run
            for program, mode in waiting[len(results) :]:
                yield number, engine.unrun(program.cell(mode, device), Outcome.INVALID, str(refusal))
            yield number, str(refusal)
        else:
            yield number, ""
