"""Graphs are printed as Python that does the same, and inputs are written as source that makes the same."""

import random

import pytest
import torch
import torch.nn.functional as F

from compile_suite.shrinking import values
from compile_suite.shrinking.prepared import Cut, Edit
from compile_suite.shrinking.printing import Printer


def indexing(x):
    y = x.clone()
    y[1:, ::2] = -1.5
    y[..., None][0] *= 2
    return y[[0, 2], 1] ** -2, (-2) ** y.long().abs()


def blocks(x):
    with torch.autocast("cpu", dtype=torch.bfloat16):
        narrow = x @ x.T
        with torch.autocast("cpu", enabled=False):
            wide = x @ x.T
    return narrow, wide


def constants(x):
    masked = x.masked_fill(x > 0, float("-inf")).to(dtype=torch.float64, device=torch.device("cpu"))
    return masked, F.gelu(x, approximate="tanh"), torch.einsum("ij->ji", x), x * 1j, x.max(1).indices


@pytest.mark.parametrize("function", [indexing, blocks, constants])
def test_a_listing_computes_what_its_graph_does(function):
    listings, x = [], torch.linspace(-3, 3, 12).view(3, 4)
    torch.compile(function, backend=lambda graph, _: listings.append(Printer(graph, {}).listing()) or graph)(x)
    (listing,) = listings
    names = {"torch": torch}
    exec("\n".join([*(f"import {module}" for module in listing.imports()), *listing.function()]), names)
    torch.testing.assert_close(names["program"](x), function(x), rtol=0, atol=0)
    assert {step.line.function for step in listing.steps} == {function.__name__}


def some_views(seed):
    choose = random.Random(seed)
    dtype = choose.choice([torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.int8, torch.bool])
    base = (torch.randn(4, 6, generator=torch.Generator().manual_seed(seed)) * 9).to(dtype)
    if dtype.is_floating_point:
        base[0, :4] = torch.tensor([-0.0, torch.inf, torch.nan, 1e-40])
    views = [base, base.T, base[1:, ::2], base[2].expand(2, 6), base[:0], base[1, 1], base.clone()]
    return {f"x{index}": view for index, view in enumerate(choose.sample(views, 3))} | {"scale": -0.0}


def facts(tensors):
    tensors = [tensor for tensor in values.tensors_in(tensors) if tensor.numel()]
    sharing = [[one.untyped_storage() is other.untyped_storage() for other in tensors] for one in tensors]
    return sharing, [(it.dtype, it.shape, it.stride(), repr(it.tolist())) for it in tensors]


@pytest.mark.parametrize("seed", range(25))
def test_copied_and_written_inputs_keep_values_strides_and_shared_storage(seed):
    inputs, copier, names = some_views(seed), values.Copier(), {"torch": torch}
    copies = {name: copier(value) for name, value in inputs.items()}
    exec("\n".join(values.written(copies, 64)), names)
    assert facts({name: names[name] for name in inputs}) == facts(copies) == facts(inputs)
    assert repr(names["scale"]) == "-0.0"


def test_a_cut_keeps_views_of_one_storage_together():
    base = torch.arange(24.0).view(4, 6)
    cut = values.edited({"a": base, "b": base.T, "width": 6}, Edit(cut=Cut(6, 3, 2)))
    assert cut["a"].equal(base[:, 3:5]) and cut["b"].equal(base.T[3:5]) and cut["width"] == 2
    assert cut["a"].untyped_storage() is cut["b"].untyped_storage()
