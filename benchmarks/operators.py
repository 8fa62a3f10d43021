"""The tier ``ops`` under Inductor, beside plain torch with one graph for each sample: docs/reference/performance.md."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

import psutil
from measure import measure

from compile_suite.databases.operators import operator_index
from compile_suite.files.results import read_results

HERE = Path(__file__).resolve().parent


def cpu_seconds(command: list[str], folder: Path) -> tuple[float, str]:
    """Of the whole machine, so that no orphaned process goes uncounted. Torch's precompiled header is the one cache."""

    def so_far() -> float:
        times = psutil.cpu_times()
        return times.user + times.system

    before = so_far()
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "COMPILE_SUITE_CACHE_DIR": str(folder / "cache")}
    output = measure(command, folder, False, None, OMP_NUM_THREADS="1", **caches).output
    return so_far() - before, output


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=35, help="take every N-th operator of op_db (default: 35)")
    floats = [name for name, described in operator_index().items() if "float32" in described.dtypes]
    names = floats[:: parser.parse_args().every]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scenarios = [f"--scenario=ops/{name}[float32]" for name in names]
        suite = [sys.executable, "-m", "compile_suite", "run", "--mode=inductor", "--json=ops.json", *scenarios]
        ours, _ = cpu_seconds(suite, folder)
        checked = sum(cell.samples for cell in read_results(folder / "ops.json").cells)
        plain, output = cpu_seconds([sys.executable, os.fspath(HERE / "operators_peer.py"), *names], folder)
    peers = int(output.split()[-1])
    print(f"{len(names)} operators")
    print(f"plain torch: {peers} samples in {plain:.0f} CPU seconds, {peers / plain:.2f} a second")
    print(f"compile-suite: {checked} samples in {ours:.0f} CPU seconds, {checked / ours:.2f} a second")
    print(f"{checked / ours / (peers / plain):.2f} times as many samples for each CPU second")


if __name__ == "__main__":
    main()
