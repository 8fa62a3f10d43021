"""In a rank: a thread that keeps its status on disk, since a rank that hangs can answer no question."""

from __future__ import annotations

import contextlib
import json
import math
import os
import sys
import threading
import time
import traceback
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.output_graph import OutputGraph

from compile_suite.dynamo.breaks import short_name
from compile_suite.dynamo.lines import is_users, lines_in
from compile_suite.model.rank import Rank, Status
from compile_suite.standalone.ranks import meet_through, pending_collective
from compile_suite.standalone.reach import is_installed

_PAUSE = 0.5  # seconds
_WORK = 0.5  # CPU seconds; less than that may be our own threads'
_C10D = os.path.join("torch", "distributed", "distributed_c10d.py")


class Reporter:
    def __init__(self, rank: Rank) -> None:
        self._file, self._status, self._main = rank.status_file, Status(), threading.main_thread().ident or 0
        self._traced: dict[str, dict[str, None]] = defaultdict(dict)  # the places of the collectives in graphs
        self._saving = threading.Lock()
        call_backend = OutputGraph.call_user_compiler

        def note_graph(output: OutputGraph, graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
            self._note(graph)
            return call_backend(output, graph, inputs)

        OutputGraph.call_user_compiler = note_graph  # type: ignore[method-assign, assignment]
        threading.Thread(target=self._keep_status, name="compile-suite", daemon=True).start()

    def end(self) -> None:
        self._status.has_ended = True
        self._save()

    def _note(self, graph: torch.fx.GraphModule) -> None:
        """Sizes and constants may differ between ranks, and operators may not."""
        calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
        names = [str(getattr(node.target, "__name__", node.target)) for node in calls]
        places = [[f"{short_name(it.file)}:{it.number}" for it in lines_in(node)[:1]] for node in calls]
        for name, place in zip(names, places, strict=True):
            self._traced[_plain(name)].update(dict.fromkeys(place))
        first = next(filter(None, places), ["torch's own code"])[0]
        self._status.graphs.append(f"{first} ({len(calls)} operators, #{zlib.crc32(repr(names).encode()):08x})")
        self._save()

    def _keep_status(self) -> None:
        worked, since = 0.0, time.monotonic()
        while True:
            if (cpu := time.process_time() - time.thread_time()) > worked + _WORK:
                worked, since = cpu, time.monotonic()
            self._status.idle_seconds = time.monotonic() - since
            with contextlib.suppress(KeyError):  # the main thread has ended
                self._look()
            self._save()
            time.sleep(_PAUSE)

    def _look(self) -> None:
        frames = [(it.f_code, line) for it, line in traceback.walk_stack(sys._current_frames()[self._main])]
        kind, active = pending_collective()
        called = [code.co_name for code, _ in frames[:4] if code.co_filename.endswith(_C10D)]
        self._status.collective = active or "".join(called[:1])
        users = [(code.co_filename, line) for code, line in frames if is_users(code.co_filename)]
        users = [it for it in users if not it[0].startswith(os.environ.get("TORCHINDUCTOR_CACHE_DIR", "<"))]
        users = [it for it in users if not is_installed(it[0]) and "torchinductor" not in it[0]] or users
        self._status.place = "".join(f"{short_name(file)}:{line}" for file, line in users[:1])
        # The frame of a compiled function does not say which of its lines a graph has reached.
        if active and not called and (places := self._places_of(_plain(kind))):
            is_in_graph = any("torch/_dynamo/eval_frame" in code.co_filename for code, _ in frames)
            self._status.place = " or ".join(places[:3]) if is_in_graph else self._status.place

    def _places_of(self, kind: str) -> list[str]:
        return [place for name, places in [*self._traced.items()] if kind in name for place in places]

    def _save(self) -> None:
        with self._saving, contextlib.suppress(OSError):
            self._file.with_suffix(".next").write_text(json.dumps(vars(self._status)))
            self._file.with_suffix(".next").replace(self._file)


def _plain(name: str) -> str:
    return name.replace("_", "")


def become(rank: Rank) -> Reporter:
    """In a fork, as under torchrun."""
    os.environ.update(rank.variables)
    if rank.count > 1 and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    meet_through(rank.meeting)
    return Reporter(rank)


def wait_for_the_others(rank: Rank, seconds: float = math.inf) -> None:
    """A rank that left would break their connections. If they wait for it in vain, the client sees a hang."""
    (rank.folder / f"ended{rank.number}").touch()
    ended, deadline = [Path(rank.folder, f"ended{it}") for it in range(rank.count)], time.monotonic() + seconds
    while not all(map(Path.exists, ended)) and time.monotonic() < deadline:
        time.sleep(0.01)
