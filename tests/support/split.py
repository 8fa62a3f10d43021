"""Backends with a fault that needs ranks."""

import os
import signal
import time

import torch
import torch.distributed as dist


class _Larger(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * 1.01


def _on_second_rank(change):
    def backend(graph, inputs):
        return lambda *args: change(graph(*args)) if dist.get_rank() == 1 else graph(*args)

    return backend


def _reductions(graph):
    return [node for node in graph.graph.nodes if "all_reduce" in str(node.target)]


gradient_on_second_rank = _on_second_rank(lambda out: [_Larger.apply(it) if it.requires_grad else it for it in out])
value_on_second_rank = _on_second_rank(lambda out: [it + 0.01 for it in out])
dies_on_second_rank = _on_second_rank(lambda out: os.kill(os.getpid(), signal.SIGSEGV))
raises_on_second_rank = _on_second_rank(lambda out: 1 / 0)


def sleeps_on_second_rank(graph, inputs):
    return lambda *args: (time.sleep(1000 * dist.get_rank()), graph(*args))[1]


def loses_all_reduce(graph, inputs):
    for node in _reductions(graph):
        node.target, node.args, node.kwargs = torch.clone, node.args[:1], {}
    graph.recompile()
    return graph


def loses_it_on_second_rank(graph, inputs):
    return loses_all_reduce(graph, inputs) if dist.get_rank() == 1 else graph


def doubles_all_reduce(graph, inputs):
    for node in _reductions(graph):
        with graph.graph.inserting_before(node):
            copy = graph.graph.node_copy(node)
            graph.graph.call_function(torch.ops._c10d_functional.wait_tensor, (copy,))
    graph.recompile()
    return graph


def uses_the_whole_world(graph, inputs):
    for node in _reductions(graph):
        node.args = (*node.args[:2], dist.group.WORLD.group_name)
    graph.recompile()
    return graph


def calls_a_shard_a_replica(graph, inputs):
    from torch.distributed.tensor import DTensor, Replicate

    def relabelled(it):
        return DTensor.from_local(it.to_local(), it.device_mesh, [Replicate()], shape=it.shape, stride=it.stride())

    return lambda *args: [*map(relabelled, graph(*args))]


def wrong_sine(graph, inputs):
    """It needs no ranks."""
    for node in graph.graph.nodes:
        node.target = {"sin": "tanh", torch.sin: torch.tanh}.get(node.target, node.target)
    graph.recompile()
    return graph
