"""How much of the catalog notices a backend that corrupts its outputs and in-place writes.

With a results file as its argument it scores that run instead, such as a replay under ``sensitivity:corrupt``.
"""

from __future__ import annotations

import operator
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from compile_suite.files.results import read_results

REQUIRED = 0.9


def corrupt(graph: torch.fx.GraphModule, example_inputs: list[Any]) -> Callable[..., Any]:
    def spoiled(value: Any) -> Any:
        inexact = isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())
        return value * 1.05 + 0.05 if inexact and value.layout == torch.strided else value

    def run(*inputs: Any) -> list[Any]:
        # An optimizer's parameters and state are attributes of the graph, not inputs.
        held = [operator.attrgetter(str(node.target))(graph) for node in graph.graph.find_nodes(op="get_attr")]
        tensors = [value for value in (*inputs, *held) if isinstance(value, torch.Tensor)]
        before = [tensor.detach().clone() for tensor in tensors]
        outputs = graph(*inputs)
        for tensor, earlier in zip(tensors, before, strict=True):
            # By value, since fused kernels do not advance the version counter.
            if type(earlier) is torch.Tensor and not torch.equal(tensor.nan_to_num(), earlier.nan_to_num()):
                tensor.data.copy_(spoiled(tensor.data))
        return [spoiled(output) for output in outputs]

    return run


def score(path: Path) -> int:
    cells = [cell for cell in read_results(path).cells if cell.graphs]
    missed = [cell for cell in cells if not cell.outcome.fails]
    # A failure inside the planted backend would not show that the comparison works.
    errors = [cell for cell in cells if "sensitivity.py" in cell.traceback and cell.outcome.value == "error"]
    for cell in missed:
        floats = [kind for kind in cell.observed if "float" in kind or "complex" in kind]
        why = "only expects an error" if "an error" in cell.observed else "no corrupted value reaches what it observes"
        print(f"missed: {cell.scenario}: {why if floats else 'it observes no floating-point tensor'}")
    for cell in errors:
        print(f"not counted: {cell.scenario}: the backend itself raised")
    caught, total = len(cells) - len(missed) - len(errors), len(cells) - len(errors)
    print(f"{caught} of {total} that execute a graph turn red ({caught / max(1, total):.1%})")
    return 0 if total and caught >= REQUIRED * total else 1


def main() -> int:
    if len(sys.argv) > 1:
        return score(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "compile_suite", "run", "--mode=sensitivity:corrupt", "--json=results.json"]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent), "EXPECTTEST_ACCEPT": "0"}
        run = subprocess.run(
            [*command, "-n", "auto"], cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=False
        )
        return score(Path(folder, "results.json")) if run.returncode in (0, 1) else run.returncode


if __name__ == "__main__":
    sys.exit(main())
