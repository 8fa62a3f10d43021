"""compile-suite against PyTorch's own test base. docs/reference/performance.md has the method."""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from measure import Measured, measure

HERE = Path(__file__).parent
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
COMMAND = [sys.executable, "-m", "compile_suite"]

Figures = Iterator[tuple[str, float]]


def ours(folder: Path, scenario: str, *options: str, memory: bool = False, **variables: str) -> Measured:
    # Accepting does all that judging does, and needs no baseline to begin with.
    variables |= {"EXPECTTEST_ACCEPT": "1", "COMPILE_SUITE_CACHE_DIR": str(folder / "cache")}
    return measure([*PYTEST, f"ours.py::{scenario}", *options], folder, memory, 0, **variables)


def against_the_peer(folder: Path) -> Figures:
    peer = measure([*PYTEST, "peer.py", "-n2", "-p", "no:compile_suite"], folder).seconds
    shutil.rmtree(folder / "cache", ignore_errors=True)
    cold, warm = (ours(folder, "program", "-n2").seconds for _ in range(2))
    shutil.rmtree(folder / "cache")
    alone = ours(folder, "program").seconds
    yield from {"peer (s)": peer, "cold (s)": cold, "second run (s)": warm, "cold, one worker (s)": alone}.items()
    yield "cold, times as fast as the peer", peer / cold
    yield "second run, times as fast as the peer", peer / warm
    yield "-n 2, times as fast as one worker", alone / cold


def scaling(folder: Path) -> Figures:
    def trivial(cells: int, memory: bool) -> Measured:
        return ours(
            folder,
            "trivial",
            "--compile-mode=eager",
            "--compile-json=cells.json",
            memory=memory,
            TRIVIAL_CELLS=str(cells),
        )

    few, many = trivial(100, False), trivial(1000, False)
    yield "trivial eager cell (ms)", (many.seconds - few.seconds) / 900 * 1000
    yield "ten times the cells, times the time", many.seconds / few.seconds
    yield "ten times the cells, times the peak memory", 1 / (trivial(100, True).peak_mib / trivial(1000, True).peak_mib)
    assert len(json.loads((folder / "cells.json").read_text())["cells"]) == 1000
    for arguments in (["--help"], ["report", "cells.json", "--html=page.html"], ["diff", "cells.json", "cells.json"]):
        yield f"compile-suite {arguments[0]} (s)", measure([*COMMAND, *arguments], folder).seconds


def main() -> None:
    parts = {"peer": against_the_peer, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=list(parts))
    arguments = parser.parse_args()
    figures = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(HERE, Path(scratch, "benchmarks")))
        ours(folder, "trivial", "--compile-mode=inductor")  # the precompiled header, which both sides share
        for _ in range(arguments.rounds):
            for part in [parts[arguments.only]] if arguments.only else parts.values():
                for name, value in part(folder):
                    figures[name].append(value)
    for name, values in figures.items():
        print(f"{name:45} {statistics.median(values):7.2f}   ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
