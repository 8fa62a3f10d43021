"""Whether the figures of ``bench`` are right. docs/reference/performance.md has the method."""

from __future__ import annotations

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from measure import measure
from torch import nn
from torch.utils.benchmark import Timer

HERE = Path(__file__).parent
KNOWN = ("same", "three_times_slower", "four_times_faster", "with_scratch", "with_ballast", "with_foreign_scratch")


def convolutional() -> tuple[nn.Module, tuple[torch.Tensor]]:
    def block(before: int, after: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]

    model = nn.Sequential(*block(3, 32), *block(32, 64), nn.Flatten(), nn.Linear(64 * 8 * 8, 10))
    return model, (torch.randn(32, 3, 32, 32),)


def minilm() -> tuple[nn.Module, tuple[torch.Tensor]]:
    import transformers

    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return model.train(), (torch.randint(1000, 20000, (8, 64)),)


def by_hand(name: str) -> float:
    """As a user would: one after the other, each with ``blocked_autorange``."""
    model, args = globals()[name]()

    def step(run: Any) -> None:
        result = run(*args)
        model.zero_grad()
        torch.autograd.backward([it.sum() for it in ([result] if torch.is_tensor(result) else result.values())])

    medians = []
    for run in (model, torch.compile(model)):
        step(run)
        timer = Timer("step(run)", globals={"step": step, "run": run}, num_threads=torch.get_num_threads())
        medians.append(timer.blocked_autorange(min_run_time=8).median)
    return medians[0] / medians[1]


def bench(target: str, *options: str) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "compile_suite", "bench", target, *options, f"--json={scratch}/out.json"]
        seconds = measure(command, HERE, status=None, PYTHONPATH=str(HERE.parent / "tests" / "support")).seconds
        cells = json.loads(Path(scratch, "out.json").read_text())["cells"]
    for cell in cells:
        cost = cell["cost"]
        print(
            f"{target} in {cell['mode']}: {cost['speedup']:.3f} ({cost['speedup_low']:.3f} to "
            f"{cost['speedup_high']:.3f}), {(cost['peak_bytes'] - cost['eager_peak_bytes']) / 1e6:+.1f} MB, "
            f"compiling {cost['compile_seconds']:.1f} s and {cost['warm_compile_seconds']:.1f} s, "
            f"waiting {cost['waited']:.0%}; the command took {seconds:.0f} s",
            flush=True,
        )
    return [cell["cost"] for cell in cells]


@contextlib.contextmanager
def beside_a_busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("known", "same", "busy", "models"))
    parser.add_argument("--runs", type=int, default=20, help="of same and busy")
    given = parser.parse_args()
    if given.part == "known":
        bench("paced:working", "--mode", ",".join(f"paced:{name}" for name in KNOWN))
    elif given.part == "models":
        for name in ("convolutional", "minilm"):
            bench(f"bench.py:{name}")
            command = [sys.executable, "-c", f"import bench; print(bench.by_hand({name!r}))"]
            print(
                "by hand:", *(f"{float(measure(command, HERE).output.split()[-1]):.3f}" for _ in range(3)), flush=True
            )
    else:
        with beside_a_busy_process() if given.part == "busy" else contextlib.nullcontext():
            costs = [bench("paced:working", "--mode=paced:same")[0] for _ in range(given.runs)]
        words = ("faster" if it["speedup_low"] > 1 else "slower" if it["speedup_high"] < 1 else "open" for it in costs)
        print(dict(Counter(words)))


if __name__ == "__main__":
    main()
