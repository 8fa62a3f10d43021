"""``pin``: make a script that a hunt or ``shrink`` wrote a scenario, with its baselines and an xfail entry."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from compile_suite.expectations.judge import Judge
from compile_suite.expectations.suggestions import entries_text, entry_for
from compile_suite.files.places import baselines_folder
from compile_suite.files.results import read_results
from compile_suite.files.text import write_atomically
from compile_suite.hunting.pinning import Facts, pinned_name, read_facts, scenario_text
from compile_suite.model import Policy, Refusal, Result
from compile_suite.modes import DEFAULT_MODES
from compile_suite.reporting.text import plural, printable
from compile_suite.shrinking.script import inputs_beside


def pin_command(arguments: argparse.Namespace) -> int:
    script = arguments.script
    if script.suffix != ".py" or not script.is_file():
        raise Refusal(f"{script} is no Python file; give a script that hunt or shrink wrote")
    facts, name = read_facts(script), pinned_name(script, arguments.name)
    text, file = scenario_text(script, facts), arguments.to / f"test_{name}.py"
    baselines = baselines_folder(arguments.baselines, [str(arguments.to)])
    xfails = baselines / "xfails" / f"{name}.toml"
    if taken := next((path for path in (file, xfails) if path.exists()), None):
        raise Refusal(f"{taken} exists already; to pin the script again, remove it")
    with contextlib.ExitStack() as undo:
        inputs = {file.with_suffix("".join(it.suffixes[-2:])): it.read_bytes() for it in inputs_beside(script)}
        for path, content in {file: text.encode(), **inputs}.items():
            write_atomically(path, content)
            undo.callback(path.unlink)
        cells = _cells(file, facts, baselines)
        if not (own := next(cell for cell in cells if cell.mode == facts.mode)).outcome.fails:
            state = f"{own.outcome} in {own.mode} with torch {own.torch}" + f" ({own.message})" * bool(own.message)
            print(printable(f"nothing was pinned, since the scenario does not fail here: {state}"))
            return 1
        reason = f"Found by a hunt, as '{facts.title}'." if facts.title else "Found by shrinking a failure."
        titles = (facts.title,) if facts.title else ()
        failures = [cell for cell in cells if cell.outcome.fails]
        entries = [replace(entry_for(cell), reason=reason, findings=titles) for cell in failures]
        write_atomically(xfails, entries_text(entries))
        undo.callback(xfails.unlink)
        judge = Judge(baselines, accepting=True)
        for cell in cells:
            judge.judge(cell, Policy.BASELINE)
        written = judge.write_baselines()
        undo.pop_all()
    print(printable("\n".join(f"wrote {os.path.relpath(path)}" for path in (file, *inputs, xfails, *written))))
    modes = ", ".join(cell.mode for cell in failures)
    print(printable(f"{plural(len(failures), 'cell')} of {len(cells)} now expected to fail: {modes}"))
    return 0 if all(cell.ok for cell in cells) else 1


def _cells(file: Path, facts: Facts, baselines: Path) -> list[Result]:
    """In the modes that a plain pytest run has, so that such a run is green afterwards."""
    modes = dict.fromkeys([*(mode.name for mode in DEFAULT_MODES), facts.mode])
    options = [f"--mode={','.join(modes)}", f"--device={facts.device}", f"--baselines={baselines}"]
    options += [f"--backend-option={option}" for option in facts.backend_options]
    options += [f"--import={module}" for module in facts.origin.imports]
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        command = [sys.executable, "-m", "compile_suite", "run", "-q", f"--json={results}", *options]
        ran = subprocess.run([*command, file.absolute()], capture_output=True, text=True, errors="replace", check=False)
        if ran.returncode not in (0, 1) or not results.exists():
            raise Refusal(f"the scenario cannot be run\n{ran.stdout}{ran.stderr}".rstrip())
        return read_results(results).cells
