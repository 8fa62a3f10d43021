"""Plants one fault in each command, in a copy of the tree, and says whether the tests notice.

The tests must pass without a fault, or their failing proves nothing.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Fault(NamedTuple):
    effect: str
    source: str  # in compile_suite
    right: str
    wrong: str
    tests: str  # the file, in tests, that should notice


FAULTS = {
    "run": Fault(
        "red cells exit 0",
        "cli/scenarios.py",
        "return min(status, 2)",
        "return 2 if status > 1 else 0",
        "conformance/test_backends.py",
    ),
    "list": Fault(
        "only the default tier is listed",
        "cli/scenarios.py",
        'arguments.tier or ",".join(TIERS)',
        'arguments.tier or "default"',
        "scenarios/test_catalog.py",
    ),
    "lint": Fault(
        "one stale item exits 0",
        "cli/scenarios.py",
        "return 1 if stale else 0",
        "return 1 if len(stale) > 1 else 0",
        "plugin/test_workflow.py",
    ),
    "check": Fault(
        "one green cell hides the red ones",
        "cli/checking.py",
        "0 if all(cell.ok for cell in cells) else 1",
        "0 if any(cell.ok for cell in cells) else 1",
        "cli/test_check.py",
    ),
    "bench": Fault(
        "a wrong result is timed",
        "cli/bench.py",
        "if cell.outcome.agrees",
        "if cell.outcome",
        "timing/test_bench.py",
    ),
    "script": Fault(
        "the calls that are left when the script ends are dropped",
        "sources/script/watching.py",
        "for record in self.spool.under_way():",
        "for record in self.spool.under_way()[:0]:",
        "script/test_script.py",
    ),
    "ranks": Fault(
        "only the first rank's differences count",
        "execution/merging.py",
        "for number, it in enumerate(ranks) for",
        "for number, it in enumerate(ranks[:1]) for",
        "ranks/test_check.py",
    ),
    "shrink": Fault(
        "a later line resets the exit status",
        "cli/shrink.py",
        "self.status = max(self.status, status)",
        "self.status = status",
        "shrinking/test_kinds.py",
    ),
    "repro": Fault(
        "a script that shows nothing is called confirmed",
        "cli/repro.py",
        "confirmed += shows",
        "confirmed += 1",
        "repro/test_repro.py",
    ),
    "hunt": Fault(
        "the last program is not checked",
        "cli/hunt.py",
        "self._start + count, options",
        "self._start + count - 1, options",
        "hunting/test_command.py",
    ),
    "pin": Fault(
        "no baseline is written",
        "cli/pin.py",
        "written = judge.write_baselines()",
        "written = []",
        "hunting/test_command.py",
    ),
    "report": Fault(
        "a missing shard exits 0",
        "cli/results.py",
        "return 0 if merged.green else 1",
        "return 0 if all(cell.ok for cell in merged.cells) else 1",
        "plugin/test_workflow.py",
    ),
    "diff": Fault(
        "runs that cannot be compared exit 0",
        "cli/results.py",
        "return 1 if blind or any(",
        "return 1 if any(",
        "reporting/test_diff_misses_nothing.py",
    ),
    "compare": Fault(
        "the sides are swapped",
        "cli/compare.py",
        'diff_files(files["old"], files["new"])',
        'diff_files(files["new"], files["old"])',
        "plugin/test_workflow.py",
    ),
    "accept": Fault(
        "red cells exit 0",
        "cli/results.py",
        "return 1 if red or merged.stopped else 0",
        "return 0",
        "plugin/test_workflow.py",
    ),
    "xfail": Fault(
        "--prune adds entries too",
        "cli/results.py",
        "adds=not arguments.prune",
        "adds=True",
        "conformance/test_backends.py",
    ),
    "bringup": Fault(
        "it starts again from nothing",
        "cli/bringup.py",
        '"--compile-resume", ',
        "",
        "cli/test_resuming.py",
    ),
    "doctor": Fault(
        "only the first device that is asked for must work",
        "cli/doctor.py",
        "if device in required:",
        "if device in required[:1]:",
        "cli/test_environment.py",
    ),
    "replay": Fault(
        "the first callable is dropped",
        "plugin/replay.py",
        "settings.timeout, workers, names)",
        "settings.timeout, workers, names[1:] or names)",
        "replay/test_replay.py",
    ),
}


def why_stale(fault: Fault) -> str:
    source = ROOT / "compile_suite" / fault.source
    count = source.read_text("utf-8").count(fault.right) if source.exists() else 0
    if count != 1:
        return f"compile_suite/{fault.source} must hold {fault.right!r} once, and does so {count} times"
    return "" if (ROOT / "tests" / fault.tests).exists() else f"there is no tests/{fault.tests}"


def python_for(tree: Path, folder: Path) -> Path:
    """It has our libraries and that tree's package, also in the commands that tests start with a path of their own."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "tree.pth").write_text(f"{tree}\nimport site; site.addsitedir({sysconfig.get_path('purelib')!r})\n")
    return folder / "bin" / "python"


def noticed_by(fault: Fault) -> str:
    """The first test that fails, if one does."""
    with tempfile.TemporaryDirectory(prefix="planted-") as folder:
        tree = Path(shutil.copytree(ROOT, Path(folder, "tree"), ignore=shutil.ignore_patterns(".*", "__pycache__")))
        source = tree / "compile_suite" / fault.source
        source.write_text(source.read_text("utf-8").replace(fault.right, fault.wrong), "utf-8")
        python = python_for(tree, Path(folder, "venv"))
        command = [str(python), "-m", "pytest", "-xq", f"--basetemp={folder}/tests", f"tests/{fault.tests}"]
        ran = subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
    failed = re.findall(r"^(?:FAILED|ERROR) (\S+::\S+)", ran.stdout, re.MULTILINE)
    if ran.returncode != bool(failed):
        sys.exit(f"the tests could not be run (exit status {ran.returncode})\n{ran.stdout}{ran.stderr}")
    return failed[0] if failed else ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", metavar="COMMAND", help=f"of {', '.join(FAULTS)} (default: all)")
    names = parser.parse_args().commands or [*FAULTS]
    if unknown := [name for name in names if name not in FAULTS]:
        parser.error(f"there is no fault for {', '.join(unknown)}")
    if stale := [f"{name}: {why}" for name in names if (why := why_stale(FAULTS[name]))]:
        parser.exit(2, "\n".join(["these faults cannot be planted; bring their rows in FAULTS up to date", *stale, ""]))
    noticed = 0
    for name in names:
        fault = FAULTS[name]
        noticed += bool(test := noticed_by(fault))
        verdict = f"noticed by {test}" if test else f"MISSED by tests/{fault.tests}"
        print(f"{name}: {fault.effect}: {verdict}", flush=True)
    print(f"{noticed} of {len(names)} noticed")
    return int(noticed < len(names))


if __name__ == "__main__":
    sys.exit(main())
