"""Causes of false reds on CUDA, each imitated on the CPU."""

import io

import pytest
import torch

from compile_suite.comparison.shadows import _ShadowMode
from compile_suite.expectations.baselines import BUILT_IN
from compile_suite.expectations.xfails import read_xfails
from compile_suite.model.traits import Traits
from compile_suite.standalone.samples import unpack

GRAPHS = """
import os
import torch
from torch._dynamo.backends.common import aot_autograd
from functorch.compile import make_boxed_func
from torch._inductor import config

if os.environ.get("BY_CONFIG"):
    config.triton.cudagraphs = True
POOL = {}

def in_a_pool(phase):
    def compiler(graph, inputs):
        def replay(*args):
            if phase == "forward":
                for memory in POOL.values():
                    memory.data.fill_(float("nan"))
            results = [*graph(*args)]
            first = next(number for number, it in enumerate(results) if it is not None)
            memory = POOL.setdefault(phase, torch.empty_like(results[first]))
            results[first] = memory.data.copy_(results[first])
            return results
        return make_boxed_func(replay)
    return compiler

def like_cuda_graphs(graph, inputs):
    return aot_autograd(fw_compiler=in_a_pool("forward"), bw_compiler=in_a_pool("backward"))(graph, inputs)

def wrong_later(graph, inputs):
    run, calls = like_cuda_graphs(graph, inputs), []
    def counted(*args):
        calls.append(1)
        return run(*(it if len(calls) < 2 or it.requires_grad else it * 2 for it in args))
    return counted

def build():
    weight = torch.ones(3, requires_grad=True)
    return (lambda x: x * weight), (torch.arange(3.0),)
"""

AS_ON_CUDA = """
import torch
library = torch.library.Library("aten", "IMPL")
library.impl("channel_shuffle", lambda images, groups: images.data, "CPU")
"""


@pytest.mark.parametrize(("variables", "outcome"), [({"BY_CONFIG": "1"}, "pass"), ({}, "mismatch")])
def test_cuda_graphs_may_reuse_outputs_and_gradients_also_when_the_config_asks_for_them(project, variables, outcome):
    project.write("graphs.py", GRAPHS)
    modes = "--mode=graphs:like_cuda_graphs,graphs:wrong_later"
    ran = project.command("check", "graphs.py:build", "--import=graphs", modes, **variables)
    sound, wrong = ran.results["cells"]
    assert (sound["outcome"], wrong["outcome"]) == (outcome, "mismatch"), ran.output
    if variables:
        assert sound["backwards"] == 2 and {it["kind"] for it in wrong["differences"]} == {"value", "gradient"}
        project.command("repro", "out.json", "--out=repro", **variables)
        assert "keep_gradients(" in next(project.folder.glob("repro/*.py")).read_text()


def test_a_scenario_that_needs_a_copy_is_skipped_where_eager_gives_a_view(project):
    project.write("as_on_cuda.py", AS_ON_CUDA)
    chosen = ("--scenario=bugs/views/channel_shuffle_returns_its_input", "--mode=eager,aot")
    ran = project.command("run", *chosen, "--import=as_on_cuda")
    assert ran.status == 0 and {cell["outcome"] for cell in ran.results["cells"]} == {"skip"}, ran.output
    assert {cell["outcome"] for cell in project.command("run", *chosen).results["cells"]} == {"pass"}


def test_a_fault_above_the_kernels_is_expected_on_every_device():
    lower = [entry for entry in read_xfails(BUILT_IN) if {"dynamo", "aot"} & {*entry.modes}]
    assert lower and not [entry.place for entry in lower if entry.devices]


def test_a_lazy_module_makes_its_weights_on_the_device():
    torch.save(((torch.nn.LazyLinear(2), torch.ones(3)), {}, None), data := io.BytesIO())
    _, args, _ = unpack("call", data.getvalue(), torch.device("meta"))
    assert args[0].weight.is_meta


def test_cudnns_attention_gets_no_float64():
    def attention(query, *_, **__):
        result = query * (torch.nan if query.dtype == torch.float64 else 2)
        return result, None, None, None, 1, 1, None, None, None

    mode, x = _ShadowMode(0, 0, False, Traits()), torch.rand(1, 1, 2, 8, dtype=torch.bfloat16)
    mode.in_region = True
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_scaled_dot_product_cudnn_attention", attention, "CPU")
        with mode.watching():
            result = torch.ops.aten._scaled_dot_product_cudnn_attention(x.sin(), x, x, None, False)[0]
    assert torch.equal(mode.shadows.of(result), result.double())
