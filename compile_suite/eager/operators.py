"""Which ATen operators ran outside every graph, and which eager ran inside one.

A dispatch mode would turn Dynamo off, so this uses the profiler: the legacy one, which neither logs nor starts CUDA.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch._C._profiler import ProfilerConfig, ProfilerState, _ExperimentalConfig

# Dynamo's own bytecode and guards call these to wrap Python numbers; they compute nothing.
_BOOKKEEPING = {"aten::detach_", "aten::empty", "aten::lift_fresh", "aten::result_type"}
_IN_GRAPH = "compile_suite::graph"


class OperatorLog:
    def __init__(self) -> None:
        self.outermost: set[str] = set()
        self.at_any_depth: set[str] = set()
        self.in_graphs: dict[str, bool] = {}  # whether each was called there directly, and not only by another
        self._pauses = 0

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        if torch.autograd._profiler_enabled():  # the program profiles itself, and there is only one profiler
            self.outermost.add("unknown: another profiler is running")
            yield
            return
        config = ProfilerConfig(ProfilerState.CPU, False, False, False, False, False, _ExperimentalConfig())
        torch.autograd._enable_profiler_legacy(config)
        try:
            yield
        finally:
            for events in torch.autograd._disable_profiler_legacy():
                self._read_thread(events)

    @contextlib.contextmanager
    def in_graph(self) -> Iterator[None]:
        """Around a graph that is not paused for. A backward comes outside any recording."""
        with contextlib.ExitStack() as stack:
            if not torch.autograd._profiler_enabled():
                stack.enter_context(self.recording())
            stack.enter_context(torch._C._profiler._RecordFunctionFast(_IN_GRAPH))
            yield

    def pause(self, *_: Any) -> None:
        self._pauses += 1
        torch.autograd._enable_record_function(False)

    def resume(self, *_: Any) -> None:
        self._pauses -= 1
        torch.autograd._enable_record_function(self._pauses <= 0)

    def _read_thread(self, events: list[Any]) -> None:
        inside: dict[int, str] = {}
        for event in events:
            if event.kind() == "pop":
                inside.pop(event.handle(), None)
            elif event.kind() == "push":
                name = event.name()
                is_operator = name.startswith("aten::")
                if is_operator and _IN_GRAPH in inside.values():
                    is_direct = not any(outer.startswith("aten::") for outer in inside.values())
                    self.in_graphs[name] = is_direct or self.in_graphs.get(name, False)
                elif is_operator and not any("CompiledFunction" in outer for outer in inside.values()):
                    self.at_any_depth.add(name)
                    if not inside and name not in _BOOKKEEPING:
                        self.outermost.add(name)
                if is_operator or name == _IN_GRAPH or "CompiledFunction" in name:
                    inside[event.handle()] = name
