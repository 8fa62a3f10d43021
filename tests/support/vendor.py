"""Backends as a vendor has them: ``aot_eager`` with some operators of its own."""

import os
import signal

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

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


def wrong_in_large_graphs(graph, inputs):
    return lambda *args: [result + (len(inputs) > 2) for result in graph(*args)]
