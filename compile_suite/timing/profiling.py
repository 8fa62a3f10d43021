"""Where a compiled call spends its time. The target is compiled once more for this, with labels for the profiler."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import torch
from torch._dynamo.output_graph import OutputGraph
from torch.profiler import ProfilerActivity, profile, supported_activities

from compile_suite.dynamo.adapter import Dynamo, in_place_of
from compile_suite.dynamo.breaks import short_name
from compile_suite.inductor.kernels import KernelLines, family_of, labelled
from compile_suite.model import Evidence
from compile_suite.model.cost import Kernel, Profile
from compile_suite.model.mode import Setup
from compile_suite.model.shrunk import Line
from compile_suite.timing.stopwatch import Stopwatch
from compile_suite.timing.workload import Side

_GRAPH, _GUARDS = "compile-suite: graph", "TorchDynamo Cache Lookup"
_GRAPHS = (_GRAPH, "CompiledFunctionBackward")
_NO_OPERATORS = ("autograd::", "torch::")
_SECONDS, _MOST_ROUNDS = 0.2, 50
_MOST_KERNELS, _MOST_LINES, _LEAST_SHARE = 5, 3, 0.03


def profile_of(stopwatch: Stopwatch) -> tuple[Profile, Evidence]:
    work, watcher, lines = stopwatch.work, Dynamo(Setup()), KernelLines()
    recompiles = watcher.news()[0].recompiles  # of the calls that were timed
    torch.compiler.reset()
    with watcher.noting(), lines.collecting(stopwatch.plan.mode.exports), _labelling_graphs(lines):
        side = stopwatch.newly_compiled()
        if stopwatch.plan.mode.exports:
            side = Side([labelled(_GRAPH, call) for call in side.calls])
        stopwatch.compiled = side
        stopwatch.settle()
        rounds = max(1, min(_MOST_ROUNDS, round(_SECONDS / work.seconds(side))))
        activities = {ProfilerActivity.CPU} if work.device.type == "cpu" else supported_activities()
        seconds = work.seconds(side, rounds)
        with profile(activities=activities) as profiler:
            work.seconds(side, rounds)
    tally = _Tally(lines)
    for event in profiler.events():
        if not event.cpu_parent and event.device_type == torch.autograd.DeviceType.CPU:
            tally.add(event, in_graph=False)
    return tally.profile(seconds), replace(watcher.evidence, recompiles=recompiles)


@contextlib.contextmanager
def _labelling_graphs(lines: KernelLines) -> Iterator[None]:
    call_backend = OutputGraph.call_user_compiler

    def with_label(output: OutputGraph, graph: torch.fx.GraphModule, inputs: list[Any]) -> Callable[..., Any]:
        lines.note_operators(graph)
        compiled = call_backend(output, graph, inputs)
        return in_place_of(compiled, labelled(_GRAPH, compiled))

    with mock.patch.object(OutputGraph, "call_user_compiler", with_label):
        yield


class _Tally:
    """In microseconds."""

    def __init__(self, lines: KernelLines) -> None:
        self._lines, self._graphs, self._guards = lines, 0.0, 0.0
        self._kernels: dict[tuple[str, bool], float] = collections.defaultdict(float)

    def add(self, event: Any, in_graph: bool) -> None:
        time, name = max(event.cpu_time_total, event.device_time_total), family_of(event.name)
        if name == _GUARDS:
            self._guards += time
        elif name in self._lines.generated or ("::" in name and not name.startswith(_NO_OPERATORS)):
            self._kernels[name, in_graph] += time
        else:
            self._graphs += time * (name in _GRAPHS and not in_graph)
            for child in event.cpu_children:
                self.add(child, in_graph or name in _GRAPHS)

    def profile(self, seconds: float) -> Profile:
        """``seconds`` is what the same calls take without the profiler, whose own time would pass for Python's."""
        outside = sum(time for (_, in_graph), time in self._kernels.items() if not in_graph)
        total = max(seconds * 1e6, self._graphs + outside + self._guards)
        costliest = sorted(self._kernels.items(), key=lambda item: -item[1])[:_MOST_KERNELS]
        kernels = [
            Kernel(name=name, share=time / total, in_graph=in_graph, lines=self._lines_of(name) if in_graph else [])
            for (name, in_graph), time in costliest
            if time / total >= _LEAST_SHARE
        ]
        return Profile(
            graphs=self._graphs / total, outside=outside / total, guards=self._guards / total, kernels=kernels
        )

    def _lines_of(self, kernel: str) -> list[Line]:
        return [replace(line, file=short_name(line.file)) for line in self._lines.of(kernel)[:_MOST_LINES]]
