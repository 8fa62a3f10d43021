"""``check`` and scenarios meet the compiler that users meet: its caches, its generator and the program's settings."""

import pytest

TARGETS = """
import functools
import types
import torch
from torch.testing._internal.two_tensor import TwoTensor
from torch import nn
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd

def wrong_when_serving(graph, inputs):
    right = lambda graph, _: make_boxed_func(graph.forward)
    wrong = lambda graph, _: make_boxed_func(lambda *args: [out + 1 for out in graph(*args)])
    return aot_autograd(fw_compiler=right, inference_compiler=wrong)(graph, inputs)

def frozen_result(graph, _):
    first = functools.cache(graph.forward)
    return lambda *args: [out.clone() for out in first(*args)]

def off_by_one(graph, _):
    return lambda *args: [out + 1 for out in graph(*args)]

class Breaking(nn.Module):
    def forward(self, x):
        x = x.sin()
        torch._dynamo.graph_break()
        return x.cos()

ONES = (torch.ones(2),)

def serving(): return nn.Linear(2, 2).eval(), ONES
def partial_serving(): return functools.partial(nn.Linear(2, 2).eval()), ONES
def ensemble_serving():
    members = {"all": [types.SimpleNamespace(model=nn.Linear(2, 2).eval())]}
    return lambda x: members["all"][0].model(x), ONES
def default_argument(): return lambda x, layer=nn.Linear(2, 2): layer(x), ONES
def closure_in_argument():
    layer = nn.Linear(2, 2)
    return lambda x, stages: stages[0](x), (*ONES, [lambda x: layer(x)])
class Sharing(nn.Module):
    layer = nn.Linear(2, 2)
    def forward(self, x): return self.layer(x)
def class_attribute(): return nn.Sequential(Sharing()), ONES
def subclass(): return lambda x: x.sin(), (TwoTensor(torch.randn(4), torch.randn(4)).requires_grad_(),)
def training(): return nn.Linear(2, 2), ONES
def partial_training(): return functools.partial(nn.Linear(2, 2)), ONES
def closure_over_method():
    forward = nn.Linear(2, 2).forward
    return lambda x: forward(x), ONES
def noisy(): return lambda x: x + torch.rand(2), ONES
def once(): return lambda x, queue: x * queue.pop(), (torch.ones(2), [3])
def derived(): return torch.sin, (torch.ones(2, requires_grad=True).exp(),)
def needs_gradients():
    layer = nn.Linear(2, 1).eval()
    def forces(x):
        assert torch.is_grad_enabled()
        return layer(x)
    return forces, ONES
def eight_variants(): return lambda x, name: x * len(name), [(torch.ones(2), "a" * size) for size in range(8)]

def own_fullgraph(): return torch.compile(Breaking().forward, fullgraph=True), ONES
def own_fullgraph_module(): return torch.compile(Breaking(), fullgraph=True), ONES
def own_fullgraph_in_place():
    module = Breaking()
    module.compile(fullgraph=True)
    return module, ONES
def own_fullgraph_inside(): return nn.Sequential(nn.Tanh(), torch.compile(Breaking(), fullgraph=True)), ONES
def own_backend(): return torch.compile(lambda x: x.sin(), backend=off_by_one), ONES
def own_backend_inside(): return nn.Sequential(torch.compile(nn.Tanh(), backend=off_by_one)), ONES
def own_static(): return torch.compile(lambda x: x.sin(), dynamic=False), [(torch.ones(n),) for n in (2, 3, 4)]
def own_backend_on_forward():
    module = Sharing()
    module.forward = torch.compile(module.forward, backend=off_by_one)
    return module, ONES
def own_under_decorator(): return torch.no_grad()(torch.compile(nn.Linear(2, 2).forward)), ONES
def own_default(): return torch.compile(nn.Linear(2, 2)), ONES
def conditional(): return lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), ONES
"""
SCENARIOS = """
from torch._inductor import inductor_prims, lowering
from torch.nn import functional

SINE = torch.ops.aten.sin.default

def plant(change):
    "A fault in Inductor's own generator, which no other run uses."
    random = lowering.lowerings[inductor_prims.random]
    lowering.lowerings[inductor_prims.random] = lambda *args, **kwargs: change(random(*args, **kwargs))

def noisy(x):
    return functional.dropout(x), x.sin()

@scenario
def correct(run):
    region = run.compile(noisy)
    for _ in range(2):
        dropped, _ = region(torch.randn(64))
        run.observe(listed=dropped.tolist()[0], total=dropped.sum().item(), later=torch.randn(2))

@scenario
def generator_gives_nan(run):
    plant(lambda values: lowering.lowerings[torch.ops.aten.log](lowering.lowerings[torch.ops.aten.neg](values)))
    run.compile(lambda x: x + torch.rand(64))(torch.randn(64))

@scenario
def other_output_is_wrong(run):
    plant(lambda values: lowering.lowerings.update({SINE: lowering.lowerings[torch.ops.aten.cos]}) or values)
    print(run.compile(lambda x: functional.dropout(x).sum())(torch.randn(64)).item())  # a draw reaches Python
    run.compile(noisy)(torch.randn(64))

@scenario
def guard_filter(run):
    run.compile(torch.sin, options={"guard_filter_fn": torch.compiler.skip_guard_on_globals_unsafe})(torch.ones(2))

@scenario
def cache_hits(run):
    from torch._dynamo.utils import counters
    for backward in (True, True, False):
        torch.compiler.reset()
        out = run.compile(lambda x: x.sin())(torch.ones(64, requires_grad=True))
        if backward:
            out.sum().backward()
    print("hits:", counters["inductor"]["fxgraph_cache_hit"])
"""


def check(project, mode, *names):
    project.write("t.py", TARGETS)
    return project.command("check", *(f"t.py:{name}" for name in names), f"--mode={mode}")


def test_the_graph_without_gradients_is_checked_in_eval_mode(project):
    ran = check(project, "t:wrong_when_serving", "serving", "partial_serving", "ensemble_serving", "training")
    assert {cell["scenario"]: (cell["outcome"], cell["call"]) for cell in ran.results["cells"]} == {
        "t.py:serving": ("mismatch", 3),
        "t.py:partial_serving": ("mismatch", 3),
        "t.py:ensemble_serving": ("mismatch", 3),
        "t.py:training": ("pass", 0),
    }
    assert "compared 2 calls, 2 with a backward" in ran.output


def test_a_module_is_found_wherever_the_target_keeps_it(project):
    places = {
        "partial_training": "fn.func",
        "closure_over_method": "captured['forward.__self__']",
        "default_argument": "captured['layer']",
        "closure_in_argument": "captured['layer']",
        "class_attribute": "captured['Sharing.layer']",
    }
    ran = check(project, "faulty:gradient", *places)
    for name, place in places.items():
        assert ran.cell(name, "faulty:gradient")["signature"]["path"] == f"{place}.bias.grad"


def test_a_second_call_shows_what_was_frozen(project):
    assert check(project, "t:frozen_result", "noisy").results["cells"][0]["call"] == 2


def test_an_extra_call_is_never_held_against_the_target(project):
    ran = check(project, "aot", "once", "derived", "needs_gradients", "eight_variants", "subclass")
    assert ran.status == 0, ran.output
    for name, step in (("once", "call 2,"), ("derived", "call 2 backward,"), ("needs_gradients", "call 3,")):
        (note,) = ran.cell(name, "aot")["unchecked"]
        assert note.startswith(f"not made: {step}") and note in ran.output


@pytest.fixture(scope="module")
def own(shared_project):
    names = [line[4:].partition("(")[0] for line in TARGETS.splitlines() if line.startswith("def own_")]
    return check(shared_project, "aot", *names, "conditional")


@pytest.mark.parametrize("form", ["", "_module", "_in_place"])
def test_a_targets_own_fullgraph_is_kept(own, form):
    assert own.cell(f"own_fullgraph{form}", "aot")["signature"]["error_type"] == "Unsupported"


def test_a_targets_own_dynamic_is_kept(own):
    assert own.cell("own_static", "aot")["graphs"] == 3


@pytest.mark.parametrize(
    ("name", "outcome"),
    [("own_backend", "mismatch"), ("own_backend_inside", "mismatch"), ("own_fullgraph_inside", "error")],
)
def test_what_a_mode_replaces_is_also_run_as_written(own, name, outcome):
    assert own.cell(name, "aot")["replaced_settings"]
    assert own.cell(name, "own")["outcome"] == outcome


def test_a_mode_never_runs_the_targets_backend(own):
    assert [own.cell("own_backend_on_forward", mode)["outcome"] for mode in ("aot", "own")] == ["pass", "mismatch"]


@pytest.mark.parametrize("name", ["own_default", "own_under_decorator", "conditional"])
def test_default_settings_and_torchs_own_compiles_add_no_cell(own, name):
    assert [outcome for (scenario, _), outcome in own.outcomes.items() if name in scenario] == [("pass", True)]


@pytest.fixture(scope="module")
def inductor(shared_project):
    shared_project.scenarios(SCENARIOS)
    return shared_project.pytest("--compile-mode=inductor", "-rP", EXPECTTEST_ACCEPT="1")


def test_inductors_own_generator_runs_too(inductor):
    cell = inductor.cell("correct", "inductor")
    assert cell["outcome"] == "pass" and "its own generator agrees too" in cell["notes"][-1]
    for name, kind, path in (("gives_nan", "nonfinite", "out"), ("other_output_is_wrong", "value", "out[1]")):
        cell = inductor.cell(name, "inductor")
        assert (cell["signature"]["kind"], cell["signature"]["path"]) == (kind, path)
        assert "inductor with its own generator" in cell["message"]


def test_a_script_runs_on_that_generator(inductor, shared_project):
    assert "2 of 2 failing cells confirmed" in shared_project.command("repro", "out.json", "--out=repro").output


def test_dynamos_options_do_not_reach_inductor(inductor):
    assert inductor.cell("guard_filter", "inductor")["outcome"] == "pass"


def test_evidence_is_the_same_on_a_cache_hit(inductor):
    cell = inductor.cell("cache_hits", "inductor")
    assert (cell["graphs"], cell["forward_graphs"], cell["backward_graphs"]) == (3, 3, 2)
    assert "hits: 4" in inductor.output
