"""The time that 5,000 xfail entries and 50,000 cells take to be judged and reported."""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

from measure import measure

from compile_suite.expectations.judge import Judge
from compile_suite.files.results import Results, write_results
from compile_suite.model import Outcome, Result
from compile_suite.sources import source_of

ENTRIES, CELLS = 5_000, 50_000


def cell(number: int, torch: str) -> Result:
    """Half are variants of one scenario, whose records share a file, and half are operators."""
    fails, source = number < ENTRIES, "scenario" if number % 2 else "conformance"
    return Result(
        scenario=f"tests/many[{number}]" if number % 2 else f"ops/operator{number}[float32]",
        source=source,
        mode="aot",
        device="cpu",
        torch=torch,
        outcome=Outcome.ERROR if fails else Outcome.PASS,
        ok=True,
        message="unsupported" * fails,
        graphs=1,
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (xfails := folder / "baselines" / "xfails").mkdir(parents=True)
        entry = '[[xfail]]\nscenarios = ["{}"]\noutcome = "error"\nmatch = "unsupported"\nreason = "None."\n'
        (xfails / "many.toml").write_text("".join(entry.format(cell(n, "").scenario) for n in range(ENTRIES)))
        write_results(folder / "run.json", Results(cells=[cell(number, "2.13.0") for number in range(CELLS)]))
        for arguments in (["accept", "run.json"], ["report", "run.json", "--html=page.html"]):
            seconds = measure([sys.executable, "-m", "compile_suite", *arguments], folder).seconds
            print(f"compile-suite {arguments[0]}: {seconds:.1f} s")
        print(f"judging each cell by the nearest record: {_nearest_records(folder):.1f} s")


def _nearest_records(folder: Path) -> float:
    cells, started = [cell(number, "2.14.0") for number in range(CELLS)], time.perf_counter()
    judge = Judge(folder / "baselines", accepting=False)
    for found in cells:
        judge.judge(found, source_of(found).policy)
    assert all(found.ok for found in cells)
    return time.perf_counter() - started


if __name__ == "__main__":
    main()
