"""Replay on slices of four libraries' own test suites. docs/reference/performance.md has the method.

The libraries do not ship their tests, so FOLDER must hold a source tree of each, under the name of its repository.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from measure import measure
from recording import RECORD_ONLY

PYTEST = [sys.executable, "-m", "pytest", "-q", "-o", "addopts=", "-p", "no:cacheprovider", "--disable-warnings"]
PYTEST += ["-p", "seeding"]
WRONG = "backward_fault:backend"
OPTIMIZERS = "adabelief adabound adamp adan apollo diffgrad lamb lars lion lookahead madgrad nero novograd padam pnm"
OPTIMIZERS += " radam sgdp sm3 yogi"


class Slice(NamedTuple):
    package: str
    arguments: list[str]
    path: tuple[str, ...] = (".",)


def _files(folder: str, names: str) -> list[str]:
    return [f"{folder}/test_{name}.py" for name in names.split()]


SLICES = {
    "kornia": Slice(
        "kornia",
        [
            *_files("tests/filters", "blur blur_pool gaussian laplacian median sobel unsharp_mask"),
            *_files("tests/losses", "cauchy dice divergence focal_loss psnr ssim total_variation tversky"),
            *("-k", "not dynamo and not onnx"),
        ],
    ),
    "torchmetrics": Slice(
        "torchmetrics",
        [*_files("tests/unittests/regression", "cosine_similarity explained_variance pearson r2"), "-m", "not DDP"],
        ("src", "tests"),
    ),
    "pytorch_geometric": Slice(
        "torch_geometric",
        ["test/nn/norm", "test/nn/aggr/test_basic.py", *_files("test/nn/conv", "gat_conv gcn_conv gin_conv sage_conv")],
    ),
    "pytorch_optimizer": Slice(
        "pytorch_optimizer",
        [
            "tests/test_loss_functions.py",
            "tests/test_optimizers.py::TestOptimizerTraining::test_training",
            *("-k", " or ".join(["test_loss_functions", *(f"[{name}_" for name in OPTIMIZERS.split())])),
        ],
    ),
}


def own_results(file: Path) -> dict[tuple[str, str], list[str]]:
    cases = [case for case in ElementTree.parse(file).iter("testcase") if case.get("classname") != "replay"]
    return {(case.attrib["classname"], case.attrib["name"]): [part.tag for part in case] for case in cases}


def judge(cells: list[dict[str, Any]]) -> list[str]:
    """Prints the counts, and returns the targets that were missed."""
    honest = {cell["scenario"]: cell for cell in cells if cell["mode"] == "aot"}
    lost = [name for name, cell in honest.items() if cell["outcome"] == "invalid"]
    red = [name for name, cell in honest.items() if not cell["ok"]]
    differentiable = [name for name, cell in honest.items() if cell["backwards"]]
    caught = {cell["scenario"] for cell in cells if cell["mode"] == WRONG and not cell["ok"]} & {*differentiable}
    print(f"  {len(honest)} callables: {len(lost)} not replayed, {len(red)} red under aot")
    print(f"  {len(caught)} of the {len(differentiable)} with a backward are red when only that is wrong")
    for name in (*lost, *red):
        print(f"    {name}: {honest[name]['outcome']}: {honest[name]['message'][:200]}")
    for name in sorted({*differentiable} - caught):
        print(f"    {name}: not caught; {honest[name]['backward_graphs']} backward graphs")
    targets = {"not replayed": len(lost) >= 0.05 * len(honest), "caught": len(caught) < 0.9 * len(differentiable)}
    return [target for target, missed in targets.items() if missed]


def run(name: str, tree: Path, out: Path, rounds: int) -> list[str]:
    package, arguments, path = SLICES[name]
    search = os.pathsep.join(map(str, [*(tree / entry for entry in path), Path(__file__).parent]))
    plain, replay = [*PYTEST, *arguments], [*PYTEST, *arguments, f"--compile-replay={package}"]

    def seconds(command: list[str]) -> float:
        return measure(command, tree, status=None, PYTHONPATH=search).seconds

    print(name, flush=True)
    if added := [seconds([*replay, RECORD_ONLY]) / seconds(plain) - 1 for _ in range(rounds)]:
        print(f"  recording adds {statistics.median(added):.0%} ({min(added):.0%} to {max(added):.0%})")
    results, before, after = (out / f"{name}{suffix}" for suffix in (".json", "-plain.xml", "-recorded.xml"))
    seconds([*plain, "-n", "auto", f"--junitxml={before}"])
    saving = [f"--compile-json={results}", f"--junitxml={after}", f"--compile-baselines={out}"]
    taken = seconds([*replay, "-n", "auto", f"--compile-mode=aot,{WRONG}", *saving])
    unchanged = own_results(before) == own_results(after)
    print(f"  {len(own_results(before))} own results {'unchanged' if unchanged else 'CHANGED'}; {taken:.0f} s")
    missed = judge(json.loads(results.read_text())["cells"]) + ["own results"] * (not unchanged)
    return [f"{name}: {target}" for target in missed]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--only", choices=SLICES, action="append")
    parser.add_argument("--out", type=Path, help="keep the results files here, as for `compile-suite repro`")
    parser.add_argument("--rounds", type=int, default=3, help="how often to time the recording")
    given = parser.parse_args()
    if absent := [name for name in given.only or SLICES if not (given.folder / name).is_dir()]:
        parser.error(f"{given.folder} has no source tree named {absent[0]}")
    with tempfile.TemporaryDirectory() as scratch:
        (out := (given.out or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        missed = [
            target
            for name in given.only or SLICES
            for target in run(name, (given.folder / name).resolve(), out, given.rounds)
        ]
    print("missed: " + ", ".join(missed) if missed else "every target is met")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
