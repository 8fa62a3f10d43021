"""What ``script`` costs on a small GPT, and what it catches. docs/reference/performance.md has the method.

Usage: python benchmarks/script.py {cost | ranks | growth | faults} [arguments of small_gpt.py]
"""

from __future__ import annotations

import json
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

from measure import measure, sampled, size_of

GPT = str(Path(__file__).with_name("small_gpt.py"))
SCRIPT = [sys.executable, "-m", "compile_suite", "script", "--json=results.json", GPT]
TRIES, STEPS = 20, 200


def checked(folder: Path) -> dict[str, object]:
    (cell,) = json.loads((folder / "results.json").read_text())["cells"]
    return cell


def cost(folder: Path, arguments: list[str], commands: tuple[list[str], ...] = ([sys.executable, GPT], SCRIPT)) -> None:
    """The first run of each fills its caches."""
    ratios = []
    for command in commands:
        measure([*command, *arguments, "--steps=2"], folder)
    for _ in range(int(os.environ.get("ROUNDS", "3"))):
        plain, ours = (measure([*command, *arguments], folder) for command in commands)
        ratios.append(ours.cpu_seconds / plain.cpu_seconds)
        for name, ran in (("alone", plain), ("script", ours)):
            print(f"{name}: {ran.cpu_seconds:.0f} CPU seconds, {ran.seconds:.0f} s by the clock")
    cell = checked(folder)
    print(f"{statistics.median(ratios):.2f} times the CPU, for {cell['calls']} calls and {cell['backwards']} backwards")


def ranks(folder: Path, arguments: list[str]) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", GPT]
    cost(folder, arguments, (torchrun, [*SCRIPT[:-1], "--ranks=2", GPT]))


def growth(folder: Path, arguments: list[str]) -> None:
    (scratch := folder / "scratch").mkdir()
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "TMPDIR": str(scratch)}
    measure([*SCRIPT, *arguments, "--steps=2"], folder, False, 0, **caches)
    for steps in (STEPS, 10 * STEPS):
        with sampled(lambda: size_of(scratch), 0.25) as sizes:
            ran = measure([*SCRIPT, *arguments, f"--steps={steps}"], folder, True, 0, **caches)
        print(f"{checked(folder)['calls']} calls: {ran.peak_mib:.0f} MiB of memory, {max(sizes) >> 20} MiB of disk")


def faults(folder: Path, arguments: list[str]) -> None:
    measure([*SCRIPT, *arguments], folder, FAULT="none:0")
    print("the sound script is green", flush=True)
    for seed, kind in enumerate(("output", "gradient")):
        caught = 0
        for step in random.Random(seed).sample(range(1, STEPS + 1), TRIES):
            measure([*SCRIPT, *arguments], folder, status=None, FAULT=f"{kind}:{step}")
            cell = checked(folder)
            caught += cell["outcome"] == "mismatch" and cell["call"] == step
            print(f"{kind} of step {step}: {cell['outcome']}: {str(cell['message'])[:100]}", flush=True)
        print(f"{kind}: caught at its own step in {caught} of {TRIES} tries", flush=True)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cost, ranks, growth, faults)}
    if not (sys.argv[1:] and sys.argv[1] in parts):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch_folder:
        parts[sys.argv[1]](Path(scratch_folder), sys.argv[2:])
