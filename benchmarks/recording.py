"""What recording adds to a test suite. docs/reference/performance.md has the method.

Usage: python benchmarks/recording.py PACKAGE [pytest's arguments]
"""

from __future__ import annotations

import os
import statistics
import sys
import tempfile
from pathlib import Path

from measure import measure

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
# No callable has this name, so the run ends, with status 2, where replay would begin.
RECORD_ONLY = "--compile-scenario=nothing"

SUITE = """
import os, pytest, torch, package

@pytest.mark.parametrize("number", range(int(os.environ["TESTS"])))
def test_it(number):
    package.double(torch.ones(250_000 + number))
"""


def overhead(package: str, arguments: list[str]) -> float:
    plain = measure([*PYTEST, *arguments], Path.cwd(), status=None)
    recorded = measure([*PYTEST, *arguments, f"--compile-replay={package}", RECORD_ONLY], Path.cwd(), status=2)
    return recorded.seconds / plain.seconds - 1


def memory_growth() -> float:
    """Every test makes a distinct call of 1 MB."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "package.py").write_text("def double(x): return x * 2")
        Path(scratch, "test_it.py").write_text(SUITE)
        command = [*PYTEST, "--compile-replay=package", RECORD_ONLY]
        few, many = (measure(command, Path(scratch), True, 2, TESTS=tests).peak_mib for tests in ("200", "2000"))
    return many / few


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    rounds = range(int(os.environ.get("ROUNDS", "3")))
    added, growth = [overhead(sys.argv[1], sys.argv[2:]) for _ in rounds], memory_growth()
    print(f"recording adds {statistics.median(added):.0%} ({min(added):.0%} to {max(added):.0%})")
    print(f"ten times the tests take {growth:.2f} times the peak memory")
