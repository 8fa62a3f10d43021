"""``hunt``: generate programs, and write one script for each distinct failure."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import sys
import time
from collections.abc import Iterator

from compile_suite.cli.checking import Checking
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import as_they_come
from compile_suite.expectations.baselines import Baselines
from compile_suite.expectations.judge import xfails_for
from compile_suite.files.generated import check_folder
from compile_suite.files.places import baselines_folder
from compile_suite.hunting import children
from compile_suite.hunting.findings import Findings
from compile_suite.hunting.hunt import index_ranges
from compile_suite.hunting.hunter import Batch, Checked, Hunter, Plan
from compile_suite.hunting.known import Known
from compile_suite.hunting.tally import Tally, heading, script_line
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Lost
from compile_suite.model import Origin, Refusal, Result, options
from compile_suite.reporting.text import printable

_DEFAULT_PROGRAMS = 200
_DEFAULT_TIMEOUT = 120.0  # the programs are small, and a hang is waited for several times
_SECONDS_BETWEEN_COUNTS = 30


def hunt_command(arguments: argparse.Namespace) -> int:
    command = _Command(arguments)
    with command.checking.started() as launcher:
        return command.run(launcher)


class _Command:
    """Making one refuses bad options, before anything has run."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._minutes = options.parse_minutes(arguments.minutes)
        self._start = options.parse_index(arguments.start, "--start")
        count = sys.maxsize if self._minutes else _DEFAULT_PROGRAMS
        count = count if arguments.programs is None else options.parse_count(arguments.programs, "--programs")
        self._stop, self._shard = self._start + count, options.parse_shard(arguments.shard)
        if not any(index_ranges(self._start, self._stop, self._shard)):
            raise Refusal(f"no program falls to shard {arguments.shard}; ask for more programs or fewer shards")
        seed = options.parse_index(arguments.seed, "--seed")
        self._known = Known(xfails_for(Baselines(baselines_folder(arguments.baselines))))
        check_folder(arguments.out)
        self.checking = checking = Checking(argparse.Namespace(**vars(arguments), vary=None))
        if idle := [mode.name for mode in checking.modes if not mode.compiles or mode.as_written]:
            raise Refusal(
                f"the mode {idle[0]} compiles no generated program; hunt in dynamo, aot, inductor or a backend"
            )
        timeout = checking.timeout if arguments.timeout else _DEFAULT_TIMEOUT
        self._plan = Plan(seed, checking.options, timeout, arguments.shrinks, checking.flags)
        self._tally, self._counted = Tally(), time.monotonic()
        self._cells: dict[tuple[str, str, str], Result] = {}

    def run(self, launcher: Launcher) -> int:
        arguments, checking = self._arguments, self.checking
        self.checking.progress.say("starting torch")
        launcher.prepare(itertools.product(checking.devices, checking.modes))
        try:
            stocked = launcher.ask(request(children.count_operators, launcher.cache))
        except Lost as lost:
            raise Refusal(f"torch's operator database cannot be read: {lost}") from None
        judged = {name: getattr(checking.options, name) for name in ("rtol", "atol", "strict")}
        origin = Origin(timeout=self._plan.timeout, imports=arguments.imports, **judged)
        findings = Findings(arguments.out, self._known, launcher, origin)
        self.checking.progress.say(f"hunting with torch {launcher.torch_version} and seed {self._plan.seed}")
        workers = checking.workers()
        results = as_they_come(self._batches(), lambda: Hunter(launcher, self._plan, findings), Hunter.check, workers)
        try:
            with contextlib.closing(results):
                for checked in results:
                    self._note(checked)
            checking.results.complete = True
        finally:
            print(printable("\n".join(self._tally.summary(findings.all, stocked))), flush=True)
        if any(not finding.entry for finding in findings.all):
            print("to make a finding a scenario with an xfail entry: compile-suite pin SCRIPT")
        return 0 if self._tally.is_green(findings.all) else 1

    def _batches(self) -> Iterator[Batch]:
        """When the time is up no batch is begun, and those in hand are finished."""
        deadline = time.monotonic() + self._minutes * 60
        for indexes in index_ranges(self._start, self._stop, self._shard):
            for device, mode in itertools.product(self.checking.devices, self.checking.modes):
                yield Batch(indexes, device, mode)
            if self._minutes and time.monotonic() > deadline:
                return

    def _note(self, checked: Checked) -> None:
        result, finding = checked.result, checked.finding
        if self._tally.add(checked) and self._arguments.show:
            lines = checked.program.listing.function() if checked.program else []
            state = f"{result.outcome} in {result.mode}" + f": {result.message}" * bool(result.message)
            print(printable("\n".join([f"# program {checked.index}: {state}", *lines, ""])), flush=True)
        if self._arguments.json:
            self._cells[result.scenario, result.mode, result.device] = result
            self.checking.results.cells = [*self._cells.values()]
            self.checking.save()
        if finding and checked.is_first:
            adjective = "known" if finding.entry else "new"
            self.checking.progress.say(
                f"{adjective}, from program {checked.index}: {heading(finding)}: {script_line(finding)}"
            )
        if time.monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            self.checking.progress.say(self._tally.counts())
            self._counted = time.monotonic()
