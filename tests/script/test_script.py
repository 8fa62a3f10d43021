import json
import shutil
import sys
from pathlib import Path

import pytest

GPT = Path(__file__).with_name("gpt.py")
HELPERS = """
import logging, os, shutil
import numpy, torch

open("imported.log", "a").write("once\\n")
shutil.rmtree("out", ignore_errors=True)
os.makedirs("out")
numpy.savetxt("out/losses.txt", [])
GAIN = None
KERNEL = torch.neg

def quick(x):
    return x + torch.compiler.is_compiling() * Switched.fast * (os.environ.get("FAST") == "1")

class Switched(torch.nn.Module):
    fast = False

    def __init__(self):
        super().__init__()
        self.log = logging.getLogger(__name__)

    def forward(self, x):
        return KERNEL(x)

def amplify(x):
    return x * GAIN + (GAIN > 2) * torch.compiler.is_compiling()
"""
SCRIPT = """
import copy, dataclasses, functools, os, sys, threading
import torch
import helpers

assert sys.argv[1:] == ["--mode", "its own", "--help"]
LOG = open("train.log", "a")

@torch.library.custom_op("script::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x * 2

twice.register_fake(lambda x: torch.empty_like(x))
twice.register_autograd(lambda ctx, gradient: gradient * 2)

class Block(torch.nn.Module):
    def __init__(self, faulty=False):
        super().__init__()
        self.layer, self.faulty, self.lock = torch.nn.Linear(4, 4), faulty, threading.Lock()

    def forward(self, x):
        y = twice(self.layer(x.relu_()))
        return y + y.detach() if self.faulty and torch.compiler.is_compiling() else y + y

class Counting(torch.nn.Module):
    steps = 0

    def forward(self, x):
        self.steps += 1
        return x * min(1.0, self.steps / 100)

blocks = torch.nn.Sequential(torch.nn.Linear(4, 4), *(Block(n == 4) for n in range(6)))
for block in blocks[1:]:
    block.compile()
model = Block()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

@torch.compile
def train_step(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("step", file=LOG)
    with open("steps.log", "a") as log:
        log.write("step\\n")
    return loss

@torch.compile(fullgraph=True)
def whole(x):
    print(end="")
    return x + 1

@torch.compile
def late(x):
    return x + (clock > 100) * torch.compiler.is_compiling()

@torch.compile
def in_half(x):
    return x @ x.T + torch.is_autocast_enabled("cpu") * torch.compiler.is_compiling()

@torch.compile
def in_globals():
    total.add_(1 + torch.compiler.is_compiling())

@functools.lru_cache
def table(size):
    return size * 2

@torch.compiler.allow_in_graph
def opaque(x):
    print(end="")
    return x.sin()

@dataclasses.dataclass
class Pair:
    first: torch.Tensor

torch.utils._pytree.register_pytree_node(Pair, lambda pair: ([pair.first], None), lambda parts, _: Pair(*parts))

@torch.compile(fullgraph=True)
def registered(x):
    return torch.utils._pytree.tree_map(opaque, Pair(x)).first * table(2)

total, switched, scheduled = torch.zeros(()), torch.compile(helpers.Switched()), torch.compile(optimizer.step)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
for step in range(12):
    if step == 10:
        helpers.KERNEL, helpers.Switched.fast, os.environ["FAST"] = helpers.quick, True, "1"
    model(torch.ones(1, 4)).sum().backward()
    in_globals(), registered(torch.ones(2)), switched(torch.ones(2)), scheduled()
open("out/losses.txt", "w").write("kept")
amplify = torch.compile(helpers.amplify)
shaped = torch.compile(lambda x: x + (len(x) == 5) * torch.compiler.is_compiling())
counting = copy.deepcopy(torch.compile(Counting()))
unused = torch.compile(torch.sin)
for step in range(200):
    clock = torch.tensor(step)
    helpers.GAIN = 3 if step == 150 else 2
    x = torch.randn(5 if step == 77 else 3, 4)
    blocks(x).sum().backward(), train_step(torch.randn(3, 4)), whole(x), amplify(x), shaped(x), counting(x), late(x)
    with torch.autocast("cpu", enabled=step == 131):
        in_half(x)
"""


def cell_of(ran, name):
    (found,) = [cell for cell in ran.results["cells"] if cell["scenario"].startswith(f"{name} at ")]
    return found


def script(project, *arguments, **variables):
    return project.command("script", "--json=out.json", *arguments, **variables)


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.write("helpers.py", HELPERS)
    shared_project.write("train.py", SCRIPT)
    return script(shared_project, "--mode=dynamo", "train.py", "--mode", "its own", "--help")


@pytest.mark.parametrize(
    ("name", "outcome", "call"),
    [
        ("Block", "mismatch", 5),
        ("train_step", "pass", 0),
        ("in_globals", "mismatch", 1),
        ("registered", "pass", 0),
        ("Switched", "mismatch", 11),
        ("SGD.step", "pass", 0),
        ("whole", "error", 1),
        ("late", "mismatch", 128),
        ("in_half", "mismatch", 132),
        ("amplify", "mismatch", 151),
        ("<lambda>", "mismatch", 78),
        ("Counting", "fallback", 0),
    ],
)
def test_each_phase_of_a_run_is_checked(ran, name, outcome, call):
    cell = cell_of(ran, name)
    assert (cell["outcome"], cell["call"]) == (outcome, call), cell["message"]


def test_the_script_writes_once_and_cells_have_its_lines(ran, shared_project):
    written = [(shared_project.folder / f"{name}.log").read_text() for name in ("imported", "train", "steps")]
    assert written == ["once\n", "step\n" * 200, "step\n" * 200]
    assert (shared_project.folder / "out/losses.txt").read_text() == "kept"
    line = SCRIPT.splitlines().index("    block.compile()") + 1
    assert cell_of(ran, "Block")["scenario"] == f"Block at train.py:{line}" and ran.status == 1
    assert "not checked: sin at train.py" in ran.output and "of 200 calls" in ran.output
    assert cell_of(ran, "whole")["rerun"] == "compile-suite script --mode=dynamo train.py ..."


def test_a_failure_has_a_repro_script(ran, shared_project):
    shared_project.write(
        "two.json", json.dumps({**ran.results, "cells": [cell_of(ran, n) for n in ("Block", "amplify")]})
    )
    assert "2 of 2 failing cells confirmed" in shared_project.command("repro", "two.json", "--out=repro").output


def test_a_gpt_passes_and_is_red_with_a_bug_in_one_block(project):
    shutil.copy(GPT, project.folder)
    ran = script(project, "--mode=aot", "--stop-after=13", "gpt.py", "--steps=1000000", "--layers=1")
    assert ran.status == 0 and "was stopped after 13 compiled calls" in ran.output, ran.output
    assert len((project.folder / "train.log").read_text().splitlines()) == 1
    ran = script(project, "--mode=aot", "gpt.py", "--steps=10", "--layers=1", BUG="0")
    if tuple(map(int, cell_of(ran, "GPT")["torch"].split(".")[:2])) < (2, 14):  # which mends the bug
        assert ran.status == 1 and "first failing mode: aot" in ran.output and "value at call 11" in ran.output


@pytest.mark.parametrize(
    ("text", "arguments", "variables", "cause"),
    [
        ("raise KeyError('planted')", ["it.py"], {}, "it.py fails by itself, with nothing compiled: it exited with"),
        ("import os; os.abort()", ["it.py"], {}, "was killed by SIGABRT"),
        ("def (", ["it.py"], {}, "SyntaxError"),
        ("print('trained')", ["it.py"], {}, "it.py compiles nothing"),
        ("", ["absent.py"], {}, "no such file: absent.py"),
        ("", ["-m", "it"], {}, "with no python or -m before it"),
        ("", [], {}, "name the script"),
        ("", ["it.py"], {"WORLD_SIZE": "2"}, "several ranks cannot be checked"),
        ("", ["--stop-after=0", "it.py"], {}, "--stop-after must be a positive whole number"),
        ("", ["--vary=dinamic", "it.py"], {}, "did you mean 'dynamic'?"),
    ],
)
def test_what_cannot_be_checked_exits_2_and_says_why(project, text, arguments, variables, cause):
    project.write("it.py", text)
    ran = script(project, *arguments, **variables)
    assert ran.status == 2 and cause in ran.output and "compile_suite/" not in ran.output


def test_compare_takes_a_script_or_a_target(project):
    project.write("it.py", "import sys\nassert sys.argv[1:] == ['--old']\nprint('trained')")
    sides = ["compare", f"--old={sys.executable}", f"--new={sys.executable}"]
    assert "it.py compiles nothing" in project.command(*sides, "--mode", "aot", "script", "it.py", "--old").output
    project.write("model.py", "import torch\ndef build(): return torch.nn.Tanh(), {'input': torch.ones(2)}")
    ran = project.command(*sides, "--mode", "eager", "model.py:build")
    assert ran.status == 0 and "model.py:build on cpu: pass" in ran.output and "nothing got worse" in ran.output
