"""Backends as a vendor has them: ``aot_eager`` with some operators of its own."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy
import torch
from torch._decomp import core_aten_decompositions
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

import compile_suite

aten = torch.ops.aten


def replacing(replacements):
    def lower(graph, inputs):
        for node in graph.graph.nodes:
            if node.op == "call_function" and node.target in replacements:
                node.target = replacements[node.target]
        graph.recompile()
        return boxed_nop(graph, inputs)

    return lambda graph, inputs: aot_autograd(fw_compiler=lower)(graph, inputs)


def always_tanh(values, **_):
    return aten.gelu(values, approximate="tanh")


def last_for_first(values, dim, widen):
    return aten._softmax(values, -1 if dim == 0 else dim, widen)


def without_strides(values, *args, **kwargs):
    return aten.cumsum(values.as_strided(values.shape, torch.empty(values.shape).stride()), *args, **kwargs)


def mean_bias_gradient(gradient, *args):
    *others, bias = aten.convolution_backward(gradient, *args)
    return (*others, None if bias is None else bias / len(gradient))


def troubled_topk(values, k, dim=-1, largest=True, *rest):
    if not largest:
        raise NotImplementedError("no smallest")
    if not values.dim():
        os.kill(os.getpid(), signal.SIGSEGV)
    found, indices = aten.topk(values, k, dim, largest, *rest)
    return found + (not values.is_contiguous()), indices


def unsupported(*args, **kwargs):
    raise NotImplementedError("not on this chip")


def column_major_sine(values):
    return aten.sin(values).t().contiguous().t()


def rand_up_to_one(*args, **kwargs):
    return (aten.rand(*args, **kwargs) * 1.001).clamp(max=1)


def narrow_randn(*args, **kwargs):
    return aten.randn(*args, **kwargs) * 0.9


four_wrong = replacing(
    {
        aten.gelu.default: always_tanh,
        aten._softmax.default: last_for_first,
        aten.cumsum.default: without_strides,
        aten.convolution_backward.default: mean_bias_gradient,
    }
)
troubled = replacing({aten.topk.default: troubled_topk, aten.sin.default: column_major_sine})
own_generator = replacing({aten.rand.default: rand_up_to_one, aten.randn.default: narrow_randn})
plain = replacing({})


@torch._dynamo.register_backend(name="acme")
def young(graph, inputs, options=None):
    """It lacks the operators that its option ``lacks`` lists."""
    lacking = {getattr(aten, name).default: unsupported for name in (options or {}).get("lacks", [])}
    return replacing(lacking)(graph, inputs)


def _calls(graph):
    return [node for node in graph.graph.nodes if node.op in ("call_function", "call_method")]


def partitioning(graph, inputs):
    """It leaves a graph of one operator to eager, and its own argmax is argmin."""
    for node in _calls(graph) if _calls(graph)[1:] else ():
        if "argmax" in str(node.target):
            node.op, node.target = "call_function", torch.argmin
    graph.recompile()
    return graph.forward


def out_of_registers(graph, inputs):
    if len(_calls(graph)) > 2:
        raise NotImplementedError("out of registers")
    return graph.forward


def serving(graph, inputs):
    """Its results carry no gradient. With WRONG set, they are off by 100 too."""

    def run(*args):
        with torch.no_grad():
            return [result + 100 if os.environ.get("WRONG") else result for result in graph(*args)]

    return run


def to_eager(graph, inputs):
    return graph.forward


def to_inductor(graph, inputs):
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(graph, inputs)


def _in_numpy(function):
    def kernel(*tensors):
        result = function(*(it.detach().numpy() for it in tensors))
        return torch.from_numpy(numpy.array(result, order="C"))

    kernel.__name__ = f"{function.__name__}_kernel"
    return kernel


def _secretly_eager(values):
    """The profiler does not follow it into another thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(aten.tan.default, values.detach()).result()


def _chip(graph, inputs):
    if graph.graph.find_nodes(op="call_function", target=aten.tan.default):
        compile_suite.delegated(aten.tan.default)
    for node in graph.graph.nodes:
        node.target = _KERNELS.get(node.target, node.target)
    graph.recompile()
    return boxed_nop(graph, inputs)


_KERNELS = {
    aten.sin.default: _in_numpy(numpy.sin),
    aten.neg.default: _in_numpy(numpy.negative),
    aten.floor.default: _in_numpy(numpy.trunc),
    aten.ceil.default: unsupported,
    aten.tan.default: _secretly_eager,
}


def chip(graph, inputs):
    """It has kernels of its own: a right sin and neg, a wrong floor, and no ceil. The rest is left to eager."""
    return aot_autograd(fw_compiler=_chip)(graph, inputs)


def _avg_pool2d_counting_the_padding(values, kernel, stride=(), padding=0, ceil_mode=False, _=True, divisor=None):
    return aten.avg_pool2d(values, kernel, stride, padding, ceil_mode, True, divisor)


counts_the_padding = replacing({aten.avg_pool2d.default: _avg_pool2d_counting_the_padding})


def _last_maximum(values, dim=None, keepdim=False):
    size = values.numel() if dim is None or not values.dim() else values.shape[dim]
    return size - 1 - aten.argmax(values.flip([*range(values.dim())] if dim is None else [dim]), dim, keepdim)


def _in_32_bits(values):
    return aten.neg(values.int()).long() if values.dtype == torch.int64 else aten.neg(values)


subtle = replacing({aten.argmax.default: _last_maximum, aten.neg.default: _in_32_bits})


def decomposing(graph, inputs):
    return aot_autograd(fw_compiler=boxed_nop, decompositions=core_aten_decompositions())(graph, inputs)
