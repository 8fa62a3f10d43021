"""Backends with one narrow fault each, which only some programs show."""

import itertools
import operator

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func


def interpreting(run_node):
    """A backend that hands each call to ``run_node(name, call, args, memory)``."""

    class Faulty(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            return self.faulty(getattr(target, "__name__", ""), lambda *it: target(*it, **kwargs), args)

        def call_method(self, target, args, kwargs):
            return self.faulty(target, lambda first, *rest: getattr(first, target)(*rest, **kwargs), args)

        def run_node(self, node):
            self.memory = node.meta
            return super().run_node(node)

        def faulty(self, name, call, args):
            return run_node(name, call, args, self.memory)

    return lambda graph, _: Faulty(graph).run


@interpreting
def loses_a_write_through_a_view(name, call, args, _):
    writes = name.endswith("_") and not name.endswith("__") and args and torch.is_tensor(args[0])
    return (
        call(args[0].clone(), *args[1:]) if writes and args[0]._is_view() and args[0].storage_offset() else call(*args)
    )


@interpreting
def does_not_promote(name, call, args, _):
    arithmetic = name in (operator.add.__name__, operator.mul.__name__) and len(args) == 2
    if arithmetic and all(torch.is_tensor(it) and it.is_floating_point() for it in args):
        return call(*args).to(args[0].dtype)
    return call(*args)


@interpreting
def keeps_its_first_sum(name, call, args, memory):
    result = call(*args)
    if name != "sum" or result.requires_grad:
        return result
    return memory.setdefault(("first", result.shape), result.clone()).clone()


def _without_negation(graph, _):
    for node in graph.graph.find_nodes(op="call_function", target=torch.ops.aten.neg.default):
        node.target = torch.ops.aten.clone.default
    graph.recompile()
    return make_boxed_func(graph)


loses_the_sign_of_a_gradient = aot_autograd(
    fw_compiler=lambda graph, _: make_boxed_func(graph), bw_compiler=_without_negation
)


@interpreting
def gets_amax_wrong(name, call, args, _):
    result = call(*args)
    return result + 1 if name in ("amax", "min") and result.dtype != torch.bool else result


@interpreting
def keeps_the_first_dtype(name, call, args, _):
    return call(*args).to(args[0].dtype) if name in ("add", "sub", "mul") and torch.is_tensor(args[0]) else call(*args)


@interpreting
def multiplies_in_float64(name, call, args, _):
    """It is right, and rounds otherwise than eager."""
    return call(args[0].double(), args[1].double()).float() if name == "linear" else call(*args)


def spoils_the_sixth_gradient(graph, inputs):
    calls = itertools.count(1)

    def run(*inputs):
        if next(calls) == 6:
            weight = [it for it in inputs if it.requires_grad][-1]
            weight.register_hook(lambda gradient: gradient.index_put((torch.tensor(3),) * 2, gradient[3, 3] + 50))
        return graph(*inputs)

    return run


def writes_to_a_weight(graph, _):
    def run(*inputs):
        outputs = graph(*inputs)
        inputs[-1].data[0, 0] = 7
        return outputs

    return run
