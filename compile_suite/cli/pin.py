"""``pin``: make a script that a hunt or ``shrink`` wrote a scenario, with its baselines and an xfail entry."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

from compile_suite.expectations.baselines import Baselines, relative_path
from compile_suite.expectations.judge import Judge
from compile_suite.expectations.suggestions import entries_text, entry_for
from compile_suite.files.output import NEW_FILE, check_output, write_output
from compile_suite.files.places import baselines_folder
from compile_suite.files.results import read_results
from compile_suite.hunting.pinning import modes_of_pin, pinned_name, scenario_text
from compile_suite.isolation.signals import run_in_foreground
from compile_suite.model import Policy, Refusal, Result
from compile_suite.reporting.shrunk import CARRIES_DATA
from compile_suite.reporting.terminal import red_cells
from compile_suite.reporting.text import plural, printable
from compile_suite.shrinking.facts import Facts, read_facts
from compile_suite.shrinking.script import inputs_beside


def pin_command(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if script.suffix != ".py" or not script.is_file():
        raise Refusal(f"{script} is no Python file; give a script that hunt or shrink wrote")
    facts, name = read_facts(script), pinned_name(script, arguments.name)
    contents = {"".join(it.suffixes[-2:]): it.read_bytes() for it in inputs_beside(script)}
    contents[".py"] = scenario_text(script, facts).encode()  # the last, since with it the pin is made
    file, baselines = arguments.to / f"test_{name}.py", baselines_folder(arguments.baselines, [str(arguments.to)])
    xfails = baselines / "xfails" / f"{name}.toml"
    Baselines(baselines).check_writable()
    _check_new(xfails, *map(file.with_suffix, contents))
    cells = _tried(file, contents, facts, baselines)
    if not (own := next(cell for cell in cells if cell.mode == facts.mode)).outcome.fails:
        state = f"{own.outcome} in {own.mode} with torch {own.torch}" + f" ({own.message})" * bool(own.message)
        print(printable(f"nothing was pinned, since the scenario does not fail here: {state}"))
        return 1
    reason = f"Found by a hunt, as '{facts.title}'." if facts.title else "Found by shrinking a failure."
    titles = (facts.title,) if facts.title else ()
    failures = [cell for cell in cells if cell.outcome.fails]
    entries = [replace(entry_for(cell), reason=reason, findings=titles) for cell in failures]
    _check_new(baseline := baselines / relative_path(own.function, Policy.BASELINE))
    with contextlib.ExitStack() as undo:
        _create(xfails, entries_text(entries).encode(), undo)
        judge = Judge(baselines, accepting=True)
        for cell in cells:
            judge.judge(cell, Policy.BASELINE)
        if not all(cell.ok for cell in cells):
            print(printable("\n".join(["nothing was pinned, since the scenario would be red:", *red_cells(cells)])))
            return 1
        _note_for_undoing(baseline, undo)
        written = judge.write_baselines()
        for suffix, content in contents.items():
            _create(file.with_suffix(suffix), content, undo)
        undo.pop_all()
    paths = (*map(file.with_suffix, reversed(contents)), xfails, *written)
    lines = [f"wrote {os.path.relpath(path)}" for path in paths]
    lines[1:1] = [f"    {CARRIES_DATA}"] * facts.carries_data
    modes = ", ".join(cell.mode for cell in failures)
    print(
        printable("\n".join([*lines, f"{plural(len(failures), 'cell')} of {len(cells)} now expected to fail: {modes}"]))
    )
    return 0


def _check_new(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise Refusal(f"{path} exists already; to pin the script again, remove it")
        check_output(path, NEW_FILE)


def _note_for_undoing(path: Path, undo: contextlib.ExitStack) -> None:
    """Before it is made, with the folders that are made for it."""

    def remove(made: Path) -> None:
        with contextlib.suppress(OSError):
            made.unlink() if made == path else made.rmdir()

    for made in (*(folder for folder in reversed(path.parents) if not folder.exists()), path):
        undo.callback(remove, made)


def _create(path: Path, content: bytes, undo: contextlib.ExitStack) -> None:
    _check_new(path)
    _note_for_undoing(path, undo)
    write_output(path, content, NEW_FILE)


def _tried(file: Path, contents: dict[str, bytes], facts: Facts, baselines: Path) -> list[Result]:
    """It runs in its own folder, for the conftest files there. In case we are killed, pytest passes over its name."""
    options = [f"--mode={','.join(modes_of_pin(facts))}", f"--device={facts.device}", f"--baselines={baselines}"]
    options += [f"--backend-option={option}" for option in facts.backend_options]
    options += [f"--import={module}" for module in facts.origin.imports]
    trial = file.with_stem(f"_pinning_{uuid.uuid4().hex[:8]}")
    with tempfile.TemporaryDirectory(prefix="compile-suite-") as folder, contextlib.ExitStack() as undo:
        for suffix, content in contents.items():
            _create(trial.with_suffix(suffix), content, undo)
        results, log = Path(folder, "results.json"), Path(folder, "log")
        command = [sys.executable, "-m", "compile_suite", "run", "-q", f"--json={results}", f"-ocache_dir={folder}"]
        variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "EXPECTTEST_ACCEPT": ""}
        with log.open("wb") as output:
            ended = run_in_foreground(
                [*command, *options, trial.absolute()], stdout=output, stderr=output, env=variables
            )
        ended.raise_if_stopped()
        if ended.status not in (0, 1) or not results.exists() or not (run := read_results(results)).complete:
            raise Refusal(f"the scenario cannot be run\n{log.read_text('utf-8', 'replace')}".rstrip())
    return [replace(cell, scenario=cell.scenario.replace(trial.stem, file.stem)) for cell in run.cells]
