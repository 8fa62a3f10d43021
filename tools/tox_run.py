"""Runs one tox environment inside the shared environment of its torch release.

tox cannot share one itself: a common ``env_dir`` is rebuilt at each switch, and breaks under ``tox -p``.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from builds import RELEASES, build_for  # noqa: E402

from compile_suite.cli import environments  # noqa: E402
from compile_suite.model import Refusal  # noqa: E402
from compile_suite.model.variation import VARIATIONS  # noqa: E402
from compile_suite.modes import MODES, SCENARIO_MODES  # noqa: E402

DEVICES = ("cpu", "cuda", "mps", "xpu")
EXTRAS = {
    "tests": "test",
    "commands": "test",
    "lint": "lint",
    "libraries": "libraries",
    "models": "libraries",
    "timing": "libraries",
    "suites": "suites",
}


def commands_for(name: str, results: Path, label: str, given: list[str]) -> list[list[str]]:
    """The arguments of each Python command."""
    suite = ["-m", "compile_suite"]
    if cell := re.fullmatch(rf"({'|'.join(DEVICES)})-({'|'.join(MODES)})(-varied)?", name):
        (results / f"{label}.json").unlink(missing_ok=True)
        options = [f"--device={cell[1]}", f"--mode={cell[2]}", f"--json={results / label}.json"]
        options += [f"--vary={','.join(VARIATIONS)}"] if cell[3] else []
        return [[*suite, "run", "-q", "-n", "auto", *options, *given]]
    if device := re.fullmatch(rf"({'|'.join(DEVICES)})-bringup", name):
        return [[*suite, "bringup", f"--device={device[1]}", f"--out={results / label}", *given]]
    matrix = [str(results / f"cpu-{mode.name}.json") for mode in SCENARIO_MODES]
    others = {
        "report": [[*suite, "report", *(given or matrix), f"--html={results / 'report.html'}"]],
        "tests": [["-m", "pytest", "-n", "auto", "--dist=loadfile", *(given or ["tests"])]],
        "libraries": [["-m", "pytest", "tests/libraries", *given]],
        "suites": [["benchmarks/suites.py", *given]],
        "sensitivity": [["tools/sensitivity.py", *given]],
        "planted": [["tools/planted_faults.py", *given]],
        "options": [["tools/ignored_options.py", *given]],
        "commands": [["tools/planted_commands.py", *given]],
        "operators": [["benchmarks/operators.py", *given]],
        "shrinking": [["benchmarks/shrinking.py", *given]],
        "hunting": [["benchmarks/hunting.py", *given]],
        "timing": [["benchmarks/bench.py", *given]],
        "models": [["benchmarks/models.py", *given]],
        "benchmark": [["benchmarks/speed.py", *given]],
        "accuracy": [["benchmarks/accuracy.py", *given]],
        "lint": [
            ["-m", "ruff", "check", "."],
            ["-m", "ruff", "format", "--check", "."],
            ["-m", "mypy"],
            ["-c", "from importlinter.cli import lint_imports_command; lint_imports_command()"],
            [*suite, "lint"],
        ],
    }
    if name not in others:
        raise Refusal(f"{label!r} is not a whole environment name; choose one such as cpu-inductor (see `tox list`)")
    return others[name]


def main(label: str, work_dir: str, *given: str) -> int:
    factors = label.split("-")
    releases = [factor.removeprefix("torch") for factor in factors if factor.startswith("torch")]
    name = "-".join(factor for factor in factors if not factor.startswith("torch"))
    commands = commands_for(name, Path(work_dir, "results"), label, list(given))
    python: str | Path | None = os.environ.get("COMPILE_SUITE_PYTHON")
    if len(releases) > (0 if python else 1) or not set(releases) <= set(RELEASES):
        raise Refusal("choose one torch: a release factor from tox.ini, or COMPILE_SUITE_PYTHON")
    if not python:
        device = next((factor for factor in factors if factor in DEVICES), "cpu")
        build = build_for(device, "".join(releases))
        project = ["-e", f"{ROOT}[{EXTRAS[name]}]" if name in EXTRAS else str(ROOT)]
        folder = Path(work_dir, "torch", build.folder)
        environments.ensure(folder, build.requirements)  # apart, since a vendor's index has only its own packages
        stamp = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
        python = environments.ensure(folder, project, stamp)
    try:
        return max(abs(subprocess.run([python, *command], cwd=ROOT, check=False).returncode) for command in commands)
    except OSError as error:
        raise Refusal(f"cannot run {python}: {error.strerror}") from None


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Refusal as refusal:
        print(f"compile-suite: {refusal}", file=sys.stderr)
        sys.exit(2)
