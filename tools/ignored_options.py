"""How many backends that each ignore one option of a core ATen operator the tier ``ops`` turns red.

The backends come from the operators' schemas, and know nothing of how samples are chosen. Each is ``aot_eager``, but
gives one argument its default, or a neutral value where it has none. A flag without a default makes two backends.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

from compile_suite.conformance.core import core_operators
from compile_suite.eager.passive import arguments_of
from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.files.results import read_results
from compile_suite.model import Outcome, Result
from compile_suite.model.samples import OPS
from compile_suite.modes import AOT, mode_named
from compile_suite.plugin.subjects import subjects
from compile_suite.sources.conformance.program import Conformance

REQUIRED = 0.95
_MOST_CELLS = 8  # that are tried for one backend; more could only raise the score
_NEUTRAL = {
    "stride": [1],
    "padding": [0],
    "dilation": [1],
    "output_padding": [0],
    "groups": 1,
    "value": 0,
    "eps": 1e-5,
    "momentum": 0.1,
    "padding_idx": -1,
    "interpolation_mode": 0,
    "padding_mode": 0,
    "p": 2.0,
}
# Here such an argument is what the operator is about, and no option.
_OPERANDS = re.compile(r"aten\.(as_strided|empty_strided|fill|scatter|native_dropout|re\w+_pad\dd)\.")
_WITHOUT_EFFECT = {
    "device": "there is one device",
    "pin_memory": "there is one device",
    "non_blocking": "there is one device",
    "layout": "no sparse tensor reaches a graph",
    "sparse": "no sparse tensor reaches a graph",
    "sparse_grad": "no sparse tensor reaches a graph",
    "implicit": "only the tracer of TorchScript reads it",
    "generator": "no generator reaches a graph",
    "stable": "the CPU's sort is always stable",
    "sorted": "either order is right",
    "half_to_float": "the CPU refuses it",
}
_UNREAD = {  # these are in the schema, and their operator's result never depends on them
    "aten._cdist_forward.default": ("compute_mode",),  # it chooses the algorithm
    "aten._embedding_bag.default": ("scale_grad_by_freq",),  # only autograd reads it, for the backward's operator
    "aten.embedding.default": ("padding_idx", "scale_grad_by_freq"),  # likewise
    "aten._native_batch_norm_legit.no_stats": ("momentum", "training"),  # without statistics it can only train
    "aten._native_batch_norm_legit_no_training.default": ("momentum",),
    "aten.convolution_backward.default": ("bias_sizes",),
}


class Ignoring(NamedTuple):
    operator: str
    name: str
    value: Any

    def __str__(self) -> str:
        return f"{self.operator}({self.name}={self.value!r})"


def _overload(name: str) -> Any:
    _, packet, overload = name.split(".")
    return getattr(getattr(torch.ops.aten, packet), overload)


def backends() -> Iterator[Ignoring]:
    for operator, obstacle in core_operators().items():
        for argument in () if obstacle else _overload(operator)._schema.arguments[1:]:
            kind, name = str(argument.real_type), argument.name
            if argument.has_default_value():
                yield Ignoring(operator, name, None if "ScalarType" in kind else argument.default_value)
            elif kind == "bool":
                yield from (Ignoring(operator, name, flag) for flag in (False, True))
            elif kind.startswith("Optional"):
                yield Ignoring(operator, name, None)
            elif name in _NEUTRAL and "Tensor" not in kind and not _OPERANDS.match(operator):
                yield Ignoring(operator, name, _NEUTRAL[name])


def backend(graph: torch.fx.GraphModule, inputs: list[Any], options: dict[str, Any]) -> Any:
    operator, name, value = _overload(options["operator"]), options["name"], options["value"]

    def ignoring(*args: Any, **kwargs: Any) -> Any:
        given = arguments_of(operator, args, kwargs)
        spread = isinstance(value, list) and len(value) == 1 and given.get(name)
        return operator(**{**given, name: value * len(given[name]) if spread else value})

    def lower(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
        for node in graph.graph.find_nodes(op="call_function", target=operator):
            node.target = ignoring
        graph.recompile()
        return boxed_nop(graph, inputs)

    return aot_autograd(fw_compiler=lower, keep_inference_input_mutations=True)(graph, inputs)


def _cells_for(operator: str, reach: list[Result]) -> list[str]:
    """Those named after the operator first, and then those with the fewest others."""
    word = operator.split(".")[1].strip("_").removeprefix("native_").removesuffix("_backward")
    cells = [it for it in reach if it.outcome is Outcome.PASS and operator in (*it.forward_ops, *it.backward_ops)]
    cells.sort(key=lambda it: (word not in it.scenario, len(it.forward_ops) + len(it.backward_ops)))
    return [it.scenario for it in cells[:_MOST_CELLS]]


def _first_red(engine: Engine, fault: Ignoring, scenarios: list[str]) -> Result | None:
    options = [f"operator={fault.operator!r}", f"name={fault.name!r}", f"value={fault.value!r}"]
    mode, rows = mode_named("ignored_options:backend", options), {it.scenario: it for it in subjects(OPS, False)}
    cells = (Conformance(scenario=name, family=OPS, subject=rows[name]) for name in scenarios)
    return next((it for it in (cell.check(engine, mode, "cpu") for cell in cells) if it.outcome.fails), None)


def _reach(results: Path | None) -> list[Result]:
    with tempfile.TemporaryDirectory() as folder:
        if not results:
            results = Path(folder, "results.json")
            command = [sys.executable, "-m", "compile_suite", "run", "--tier=ops", "--mode=aot", "-n", "auto"]
            subprocess.run([*command, f"--json={results}"], cwd=folder, stdout=subprocess.DEVNULL, check=False)
        return [it for it in read_results(results).cells if it.mode == AOT.name]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--reach", type=Path, help="results of ops under aot, to tell which cells reach an operator")
    parser.add_argument("--only", default="", help="a regular expression for the backends' names")
    given = parser.parse_args()
    faults = [it for it in backends() if re.search(given.only, str(it))]
    effective = [it for it in faults if it.name not in (*_WITHOUT_EFFECT, *_UNREAD.get(it.operator, ()))]
    reach, outcomes = _reach(given.reach), []
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
    with contextlib.closing(Launcher(("ignored_options",))) as launcher:
        launcher.prepare([("cpu", AOT)])
        engine = Engine(ForkingRunner(launcher), timeout=120)
        for fault in effective:
            red = _first_red(engine, fault, _cells_for(fault.operator, reach))
            outcomes.append(red and red.outcome)
            print(f"{fault}: " + (f"{red.outcome} in {red.scenario}" if red else "GREEN"), flush=True)
    caught = sum(map(bool, outcomes))
    print(f"{len(faults)} backends, of which {len(faults) - len(effective)} cannot give another result")
    print(f"{caught} of {len(effective)} are red, {outcomes.count(Outcome.MISMATCH)} of them for a wrong answer")
    return 0 if caught >= REQUIRED * len(effective) else 1


if __name__ == "__main__":
    sys.exit(main())
