"""``repro``: a script and a report draft for each failing cell. Each script is run, to confirm it."""

from __future__ import annotations

import argparse
import contextlib
import functools
from pathlib import Path

from compile_suite.cli.results import read_cells, warn
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.pool import in_turn
from compile_suite.execution.workers import fitting_workers
from compile_suite.files.generated import check_folder, write_generated
from compile_suite.files.results import read_with_private
from compile_suite.model import Refusal, Result, Signature
from compile_suite.model.variation import variation_named
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import first_failing_modes
from compile_suite.reporting.text import plural, printable
from compile_suite.scripts.confirming import Confirming
from compile_suite.scripts.draft import REMARKS, draft
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written, script_for, script_path
from compile_suite.sources import origin_of, source_of
from compile_suite.standalone.kernel import guard_in_force

_MOST_AT_ONCE = 4  # they may share one GPU


def repro_command(arguments: argparse.Namespace) -> int:
    check_folder(arguments.out)
    cells = (merged := read_cells(arguments.results, read=read_with_private)).cells
    first = first_failing_modes(cells)
    # Of the samples of a cell that fail alike, one is enough.
    failing = {(it.row, it.mode, it.signature): it for cell in cells for it in cell.parts[::-1] if it.outcome.fails}
    for cell in cells:
        if not cell.outcome.fails and (not cell.ok or cell.xfail):
            _say(cell, f"no script, since '{cell.outcome}' is no difference from eager")
    confirmed = 0
    with contextlib.closing(Launcher()) as launcher:
        runs = {}
        for key, failure in failing.items():
            try:
                runs[key] = _written(failure, launcher, arguments.out)
            except Refusal as refusal:
                _say(failure, f"no script: {refusal}")
        if runs:
            modes = {mode_named(failing[key].mode) for key in runs if failing[key].device == "cpu"}
            launcher.prepare(("cpu", mode) for mode in modes if mode.built_in)
        jobs = [
            functools.partial(_confirmed, failing[key], first[failing[key].row], *run, arguments.bisect)
            for key, run in runs.items()
        ]
        # A script keeps its context while it starts a second process for eager.
        devices = {failing[key].device for key in runs}
        workers = max(1, fitting_workers([*devices], ()) // (1 if devices <= {"cpu"} else 2))
        with contextlib.closing(in_turn(jobs, min(_MOST_AT_ONCE, workers))) as answers:
            for key, (shows, lines) in zip(runs, answers, strict=True):
                confirmed += shows
                _say(failing[key], "\n    ".join(lines))
    print(f"{confirmed} of {plural(len(failing), 'failing cell')} confirmed by a standalone script")
    warn(merged.gaps)
    return 0 if confirmed == len(failing) and not merged.stopped else 1


def _written(failure: Result, launcher: Launcher, folder: Path) -> tuple[Written, Confirming]:
    origin, mode = origin_of(failure), mode_named(failure.mode)
    if not mode.compiler.function:
        raise Refusal(f"the {mode.name} mode has no standalone form; use the rerun command")
    focus = Focus(failure.first_difference, origin, variation_named(failure.variation).in_mode(mode), failure.device)
    try:
        written = source_of(failure).write_out(origin, focus)
        script = script_for(failure, focus, written)
    except SyntaxError:
        raise Refusal("the value that differs cannot be reached by an expression; use the rerun command") from None
    write_generated(path := script_path(failure, folder), script.text)
    signature = failure.signature or Signature(outcome=failure.outcome)
    return written, Confirming(launcher, path, script, signature, origin.timeout, written.confined, written.variables)


def _confirmed(
    failure: Result, first_mode: str, written: Written, confirming: Confirming, bisects: bool
) -> tuple[bool, list[str]]:
    shows, path = confirming.shows_failure(), confirming.path
    is_first = first_mode == failure.mode and mode_named(failure.mode).can_be_bisected
    culprit = confirming.culprit() if bisects and shows and is_first else ""
    is_private = source_of(failure).is_the_users(origin_of(failure))
    text = draft(failure, first_mode, path, REMARKS[shows], confirming.output, culprit, is_private=is_private)
    write_generated(path.with_suffix(".md"), text)
    lines = [f"{path}: {REMARKS[shows]}" + f"; bisected to {culprit}" * bool(culprit), *written.notes]
    lines += [f"it fails with nothing compiled too ({confirming.obstacle}); run it to see why"] * bool(
        confirming.obstacle
    )
    return shows, lines + [f"it ran confined by {guard_in_force()}"] * written.confined


def _say(cell: Result, text: str) -> None:
    print(printable(f"{cell.scenario} [{cell.column}]: {text}"), flush=True)
