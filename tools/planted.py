"""A backend that is ``aot_eager`` but for one fault in each of many operators. ``planted_faults.py`` scores it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop

from compile_suite.eager.passive import arguments_of

aten = torch.ops.aten
Fault = Callable[..., Any]  # it is given the operator, and then its arguments


def _on_first(change: Callable[[torch.Tensor], torch.Tensor], position: int = 0) -> Fault:
    def fault(operator: Any, *args: Any, **kwargs: Any) -> Any:
        result = operator(*args, **kwargs)
        if isinstance(result, torch.Tensor):
            return change(result)
        return [change(it) if number == position and it is not None else it for number, it in enumerate(result)]

    return fault


def slightly_off(position: int = 0) -> Fault:
    return _on_first(lambda it: it * 1.002 if it.is_floating_point() else it, position)


def ignoring(name: str, value: Any) -> Fault:
    def fault(operator: Any, *args: Any, **kwargs: Any) -> Any:
        given = {**arguments_of(operator, args, kwargs), name: value}
        return operator(**given)

    return fault


def as_if_contiguous(operator: Any, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    fits = first.untyped_storage().nbytes() >= (first.storage_offset() + first.numel()) * first.itemsize
    return operator(first.as_strided(first.shape, first.contiguous().stride()) if fits else first, *args, **kwargs)


column_major = _on_first(lambda it: it.mT.contiguous().mT if it.dim() > 1 else it)

FAULTS: dict[str, dict[Any, Fault]] = {
    "a value 0.2% off": {
        aten.erf.default: slightly_off(),
        aten.atanh.default: slightly_off(),
        aten.hypot.default: slightly_off(),
        aten.mish.default: slightly_off(),
        aten.baddbmm.default: slightly_off(),
        aten.logcumsumexp.default: slightly_off(),
        aten.native_group_norm.default: slightly_off(),
        aten._adaptive_avg_pool3d.default: slightly_off(),
        aten.linalg_cholesky_ex.default: slightly_off(),
        aten._cdist_forward.default: slightly_off(),
        aten.grid_sampler_2d.default: slightly_off(),
        aten.fmod.Scalar: slightly_off(),
    },
    "an ignored option": {
        aten.topk.default: ignoring("largest", True),
        aten.sort.stable: ignoring("descending", False),
        aten.avg_pool2d.default: ignoring("count_include_pad", True),
        aten.avg_pool3d.default: ignoring("divisor_override", None),
        aten.leaky_relu.default: ignoring("negative_slope", 0.01),
        aten.softplus.default: ignoring("threshold", 20),
        aten.addcmul.default: ignoring("value", 1),
        aten.addmv.default: ignoring("beta", 1),
        aten.native_layer_norm.default: ignoring("eps", 1e-5),
        aten.scatter_reduce.two: ignoring("include_self", True),
        aten.searchsorted.Tensor: ignoring("right", False),
        aten.nan_to_num.default: ignoring("posinf", None),
        aten.index_add.default: ignoring("alpha", 1),
        aten.huber_loss.default: ignoring("delta", 1.0),
        aten.isin.Tensor_Tensor: ignoring("invert", False),
        aten.linalg_solve_triangular.default: ignoring("unitriangular", False),
    },
    "a wrong gradient": {
        aten.hardswish_backward.default: slightly_off(),
        aten.glu_backward.default: slightly_off(),
        aten.reflection_pad2d_backward.default: slightly_off(),
        aten.native_batch_norm_backward.default: slightly_off(position=1),
        aten._prelu_kernel_backward.default: slightly_off(position=1),
        aten.adaptive_max_pool2d_backward.default: slightly_off(),
        aten.embedding_dense_backward.default: ignoring("padding_idx", -1),
        aten.elu_backward.default: ignoring("alpha", 1),
        aten.smooth_l1_loss_backward.default: ignoring("beta", 1.0),
        aten.logit_backward.default: ignoring("eps", None),
    },
    "a stride": {
        aten.cumprod.default: as_if_contiguous,
        aten.cummax.default: as_if_contiguous,
        aten.roll.default: as_if_contiguous,
        aten.lgamma.default: as_if_contiguous,
        aten.kthvalue.default: as_if_contiguous,
        aten.replication_pad2d.default: as_if_contiguous,
        aten.im2col.default: as_if_contiguous,
        aten.pixel_shuffle.default: as_if_contiguous,
        aten.addr.default: column_major,
        aten.frac.default: column_major,
    },
}
_BY_OPERATOR = {operator: fault for faults in FAULTS.values() for operator, fault in faults.items()}


def _faulty(operator: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: _BY_OPERATOR[operator](operator, *args, **kwargs)


def _lower(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    for node in graph.graph.nodes:
        if node.op == "call_function" and node.target in _BY_OPERATOR:
            node.target = _faulty(node.target)
    graph.recompile()
    return boxed_nop(graph, inputs)


def backend(graph: torch.fx.GraphModule, inputs: list[Any]) -> Any:
    return aot_autograd(fw_compiler=_lower, keep_inference_input_mutations=True)(graph, inputs)
