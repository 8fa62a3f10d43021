"""``compare``: the same scenarios, targets or script on two torch releases, and the diff."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
import tempfile
from importlib import metadata
from pathlib import Path

from compile_suite.caches.store import cache_dir
from compile_suite.cli import environments
from compile_suite.cli.results import diff_files
from compile_suite.files.results import check_results_output, read_results, remove_results
from compile_suite.isolation.signals import run_in_foreground
from compile_suite.model import Refusal
from compile_suite.plugin.scanning import Scanner

_PACKAGE = Path(__file__).resolve().parents[1]
_SWITCHES = ("--cold", "--strict", "--dynamic", "--fullgraph", "--forward-only")  # options that take no value


def _python(torch: str, extras: list[str]) -> str | Path:
    if not re.fullmatch(r"\d+\.\d+(\.\d+)?", torch):
        if not (python := shutil.which(torch)):
            raise Refusal(f"{torch!r} is neither a torch release such as 2.13.0 nor a Python executable")
        return python
    ours = [line for line in metadata.requires("compile-suite") or [] if "extra ==" not in line]
    local = [
        word for extra in extras for word in (["-e", str(Path(extra).resolve())] if Path(extra).is_dir() else [extra])
    ]
    pin = f"torch=={torch}" + (".*" if torch.count(".") == 1 else "")
    base = environments.ensure(cache_dir() / "environments" / f"torch-{torch}", [pin, *ours])
    # With the pin, an extra that needs another torch is refused, and does not replace the one under test.
    return environments.on_top_of(base, [pin, *local]) if extras else base


def _run_with(python: str | Path, arguments: list[str]) -> int:
    """Run this copy of the command under another Python, which need not have it installed."""
    with tempfile.TemporaryDirectory(prefix="compile-suite-") as folder:
        # The package's own parent could be a site-packages with another torch in it.
        Path(folder, _PACKAGE.name).symlink_to(_PACKAGE)
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        try:
            ended = run_in_foreground([python, "-m", _PACKAGE.name, *arguments], env={**os.environ, "PYTHONPATH": path})
        except OSError as error:
            raise Refusal(f"cannot run {python}: {error.strerror}") from None
    ended.raise_if_stopped()
    return ended.status


def _command_in(given: list[str]) -> tuple[str, list[str]]:
    """The subcommand and its arguments. Without its name, the first file or target decides."""
    for index, word in enumerate(given):
        before = given[index - 1] if index else ""
        if word.startswith("-") or (before.startswith("-") and "=" not in before and before not in _SWITCHES):
            continue
        if word in ("run", "check", "bench", "script"):
            return word, given[:index] + given[index + 1 :]
        if re.fullmatch(r"[^:]+:\w+(\.\w+)*", word):
            return "check", given
        is_file = word.endswith(".py") and Path(word).is_file()
        return "script" if is_file and not Scanner([Path.cwd()]).defines_scenario(Path(word)) else "run", given
    return "run", given


def _run(torch: str, python: str | Path, command: str, given: list[str], file: Path) -> None:
    print(f"running on {torch}" + "; an F may only mean that there is no baseline" * (command == "run"))
    quiet = ["-qq", "--tb=no", "--no-summary"] if command == "run" else []
    saving = f"--json={file}"
    arguments = [command, saving, *given] if command == "script" else [command, *quiet, *given, saving]
    # Red cells are no reason to stop: the diff is about outcomes, and needs no baseline.
    status = _run_with(python, arguments)
    # Python also exits with 1 when it crashes, so only the file can tell that the run was made.
    if status not in (0, 1):
        problem = f"was killed by signal {-status}" if status < 0 else f"could not be made (exit status {status})"
    elif not file.exists():
        problem = f"wrote no results (exit status {status})"
    elif not read_results(file).complete:
        problem = "stopped early"
    else:
        return
    again = shlex.join([str(python), "-m", "compile_suite", command, *given])
    raise Refusal(f"the run on {torch} {problem}, so nothing was compared; for its full output, run {again}")


def compare_command(arguments: argparse.Namespace) -> int:
    files = {side: Path(f"compile-suite-{side}.json") for side in ("old", "new")}
    for file in files.values():
        check_results_output(file, map(Path, arguments.rest))
    pythons = {side: _python(getattr(arguments, side), arguments.extras) for side in files}
    for file in files.values():
        remove_results(file)  # both now, so that a failure never leaves one of this run beside one of an earlier run
    for side, python in pythons.items():
        _run(getattr(arguments, side), python, *_command_in(arguments.rest), files[side])
    print(f"\nresults: {files['old']}, {files['new']}")
    return diff_files(files["old"], files["new"])
