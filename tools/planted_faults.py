"""How many of the faults in ``planted.py`` the tier ``ops`` names. Its arguments go to ``compile-suite run``.

A fault counts only if the report points to its very operator, and to no other beside it. A red cell is not enough.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from planted import FAULTS

from compile_suite.files.results import read_results
from compile_suite.reporting.coverage import named, suspects

REQUIRED = 0.95


def score(path: Path) -> int:
    blamed = {
        operators: red
        for operators, failures in suspects(read_results(path).cells).items()
        if (red := [failure for failure in failures if not failure.ok])
    }
    total = missed = 0
    for kind, faults in FAULTS.items():
        unnamed = [str(operator) for operator in faults if (str(operator),) not in blamed]
        print(f"{kind}: {len(faults) - len(unnamed)} of {len(faults)}" + "".join(f"; not {it}" for it in unnamed))
        total, missed = total + len(faults), missed + len(unnamed)
    planted = {(str(operator),) for faults in FAULTS.values() for operator in faults}
    for operators in sorted(blamed.keys() - planted):
        print(f"also pointed to: {named(operators)}, for {blamed[operators][0].message[:150]}")
    print(f"{total - missed} of {total} planted faults are named ({1 - missed / total:.0%})")
    return 0 if total - missed >= REQUIRED * total else 1


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--json", type=lambda name: Path(name).resolve(), help="keep the results here")
    given, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        results = given.json or Path(folder, "results.json")
        command = [sys.executable, "-m", "compile_suite", "run", "--tier=ops", "--mode=planted:backend", "-n", "auto"]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent), "EXPECTTEST_ACCEPT": "0"}
        command += [f"--json={results}", *others]
        run = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=False)
        return score(results) if run.returncode in (0, 1) else run.returncode


if __name__ == "__main__":
    sys.exit(main())
