"""A copy of the package gains a mode that is nothing like torch.compile, by one adapter and one row in one table.

Like an exported package it has no autograd, no aliasing and no Python effects. It gets the sine wrong.
"""

import pytest
from extending import copy_of_the_package, edit
from harness import Project

ADAPTER = """
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from compile_suite.eager.base import Adapter

def packaged(function, **keywords):
    built = {}

    def run(*inputs):
        if not built:
            built.update(graph=make_fx(function)(*(it.detach().clone() for it in inputs)))
            for node in built["graph"].graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default
            built["graph"].recompile()
        return torch.utils._pytree.tree_map(lambda it: it.detach().clone(), built["graph"](*inputs))

    return run

class Toy(Adapter):
    def call(self, call):
        self.evidence.graphs = 1
        return super().call(call)
"""
ROW = """
    Mode(
        "toy",
        "compile_suite.toy:Toy",
        Compiler(
            function="compile_suite.toy:packaged",
            owed=Owed(gradients=False, aliasing=False, effects=False),
        ),
        opt_in=True,
    ),
)
_PRESETS ="""
MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.last, self.activation, self.calls = torch.nn.Linear(4, 4), torch.nn.Linear(4, 2), activation, 0

    def forward(self, x):
        self.calls += 1
        return self.last(self.activation(self.first(x))), x.view(-1), x

def wave(hidden):
    return hidden.sin()  # the line

def right():
    return Net(torch.tanh), (torch.randn(3, 4, requires_grad=True),)

def needs_gradients():
    return lambda x: torch.autograd.grad(x.exp().sum(), x), (torch.randn(3, requires_grad=True),)

def wrong():
    return Net(wave), (torch.randn(3, 4, requires_grad=True),)
"""
BLOCKED = "raise ImportError('a script must not need this')"


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("extended"))
    edit(copy_of_the_package(project) / "modes/__init__.py", "\n)\n_PRESETS =", ROW)
    project.write("compile_suite/toy.py", ADAPTER)
    project.write("model.py", MODEL)
    return project


def test_check_asks_only_for_what_the_mode_owes_and_says_so(extended):
    names = ("right", "needs_gradients")
    ran = extended.command("check", *(f"model.py:{name}" for name in names), "--mode=aot,toy")
    right, unfit = (ran.cell(f":{name}", "toy") for name in names)
    assert (right["outcome"], right["calls"], right["backwards"]) == ("pass", 2, 0), ran.output
    assert ran.cell(":right", "aot")["backwards"] == 2
    assert "not compared: gradients, aliasing, Python effects, which toy does not promise" in right["unchecked"]
    assert (unfit["outcome"], unfit["ok"]) == ("invalid", False) and "under no_grad" in unfit["message"]


def test_its_fault_gets_a_repro_script(extended):
    ran = extended.command("check", "model.py:wrong", "--mode=toy")
    assert ran.cell(":wrong", "toy")["message"].startswith("value at call 1, out[0]")
    assert "1 of 1 failing cell confirmed" in extended.command("repro", "out.json", "--out=repro").output
    extended.write("repro/compile_suite.py", BLOCKED)
    (script,) = extended.folder.glob("repro/model*.py")
    assert "Tensor-likes are not close" in extended.python(script).output


def test_its_fault_is_shrunk_to_the_line_and_pinned(extended):
    ran = extended.command("shrink", "model.py:wrong", "--mode=toy", "--json=out.json")
    shrunk = ran.cell(":wrong", "toy")["shrunk"]
    assert shrunk["line"]["text"].endswith("# the line") and shrunk["confirmed"], ran.output
    assert [operator["name"] for operator in shrunk["operators"]] == ["sin"]
    assert shrunk["notes"] == ["no way round was found, short of not compiling it"]
    ran = extended.command("pin", shrunk["script"], "--name=sine")
    assert "1 cell of 5 now expected to fail: toy" in ran.output, ran.output
    ran = extended.pytest("tests", "--strict-markers", "-m", "toy")
    assert ran.status == 0 and [*ran.outcomes.values()] == [("mismatch", True)]
