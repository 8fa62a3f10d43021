"""Backends whose speed and memory are known by construction."""

import itertools
import os
import time
from pathlib import Path

import numpy
import torch

EXTRA_BYTES = 200_000_000
COMPILE_SECONDS = 2


def same(graph, inputs):
    return graph.forward


def three_times_slower(graph, inputs):
    return lambda *args: [graph.forward(*args) for _ in range(3)][-1]


def four_times_faster(graph, inputs):
    """For a sum of four equal terms."""
    costly, *repeated = [node for node in graph.graph.nodes if node.target is work or "wait" in str(node.target)]
    for node in repeated:
        node.replace_all_uses_with(costly)
        graph.graph.erase_node(node)
    graph.recompile()
    time.sleep(COMPILE_SECONDS)
    return graph.forward


def with_scratch(graph, inputs):
    return lambda *args: (torch.empty(EXTRA_BYTES, dtype=torch.uint8), graph.forward(*args))[1]


def with_ballast(graph, inputs):
    ballast = torch.empty(EXTRA_BYTES, dtype=torch.uint8)
    return lambda *args: (ballast, graph.forward(*args))[1]


def with_foreign_scratch(graph, inputs):
    return lambda *args: (numpy.ones(EXTRA_BYTES, dtype=numpy.uint8), graph.forward(*args))[1]


def wrong(graph, inputs):
    return lambda *args: [it + 1 for it in graph.forward(*args)]


def wrong_later(graph, inputs):
    calls = itertools.count()
    return lambda *args: [it * (1 if next(calls) < 5 else 1.1) for it in graph.forward(*args)]


def wrong_from_its_cache(graph, inputs):
    if (cache := Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "paced")).exists():
        return wrong(graph, inputs)
    cache.parent.mkdir(parents=True, exist_ok=True)
    cache.touch()
    return graph.forward


def leaks(graph, inputs):
    kept = []
    return lambda *args: (kept.append(torch.empty(250_000)), graph.forward(*args))[1]


@torch.compiler.allow_in_graph
def work(x):
    return (x @ x).tanh()


@torch.library.custom_op("paced::wait", mutates_args=())
def wait(x: torch.Tensor) -> torch.Tensor:
    """It takes as long on a busy machine."""
    time.sleep(0.005)
    return x.clone()


wait.register_fake(torch.empty_like)


def waiting():
    return lambda x: wait(x) + wait(x) + wait(x) + wait(x), (torch.randn(8),)


def working():
    return lambda x: work(x) + work(x) + work(x) + work(x), (torch.randn(512, 512),)
