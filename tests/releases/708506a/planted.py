"""A backend with one planted fault: tanh becomes sigmoid."""

import torch


def backend(graph, inputs):
    for node in graph.graph.find_nodes(op="call_function", target=torch.tanh):
        node.target = torch.sigmoid
    graph.recompile()
    return graph.forward
