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

LOSSES = []

def amplify(x):
    return x * GAIN + (GAIN > 2) * torch.compiler.is_compiling()
"""
SCRIPT = """
import contextlib, contextvars, copy, dataclasses, functools, os, socket, sys, threading
import torch
import helpers

compile = functools.partial(torch.compile, backend="eager")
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
    block.compile(backend="eager")
model = Block()
optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)

@compile
def train_step(x):
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print("step", file=LOG)
    with open("steps.log", "a") as log:
        log.write("step\\n")
    return loss

@compile(fullgraph=True)
def whole(x):
    print(end="")
    return x + 1

@compile
def holds_a_socket(x):
    return x * len(server)

@compile
def uses_a_generator(x):
    return x + next(numbers)

@compile
def patched(x):
    return torch.nn.functional.softsign(x)

@compile
def lazy_user(x):
    return lazy(x)

class Registry:
    loss = None

@compile
def in_a_class(x):
    Registry.loss = x * (1 + torch.compiler.is_compiling())

@compile
def in_another_module(x):
    helpers.LOSSES.append(x * (1 + torch.compiler.is_compiling()))

@compile
def in_a_new_global(x):
    global newest
    newest = x * (1 + torch.compiler.is_compiling())

@compile
def of_its_thread(x):
    return x * local.factor + context.get()

@compile
def under_vmap(x):
    return x.sin()

torch.vmap(under_vmap)(torch.ones(2, 2))
local, context = threading.local(), contextvars.ContextVar("shift", default=1)
local.factor = 3
for function in (in_a_class, in_another_module, in_a_new_global, of_its_thread):
    function(torch.ones(2))
server, numbers, lazy = [socket.socket()], (number for number in range(9)), torch.nn.LazyLinear(2)
torch.nn.functional.softsign = lambda x: x * 3
for function in (holds_a_socket, uses_a_generator, patched, lazy_user):
    function(torch.ones(2)), function(torch.ones(2))
with contextlib.suppress(Exception):
    whole(torch.ones(2))

@compile
def late(x):
    return x + (clock == 22) * torch.compiler.is_compiling()

@compile
def in_half(x):
    return x @ x.T + torch.is_autocast_enabled("cpu") * torch.compiler.is_compiling()

@compile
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

@compile(fullgraph=True)
def registered(x):
    return torch.utils._pytree.tree_map(opaque, Pair(x)).first * table(2)

total, switched, scheduled = torch.zeros(()), compile(helpers.Switched()), compile(optimizer.step)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1000)
for step in range(12):
    if step == 10:
        helpers.KERNEL, helpers.Switched.fast, os.environ["FAST"] = helpers.quick, True, "1"
    model(torch.ones(1, 4)).sum().backward()
    in_globals(), registered(torch.ones(2)), switched(torch.ones(2)), scheduled()
open("out/losses.txt", "w").write("kept")
amplify = compile(helpers.amplify)
shaped = compile(lambda x: x + (len(x) == 5) * torch.compiler.is_compiling())
counting = copy.deepcopy(compile(Counting()))
unused = compile(torch.sin)
for step in range(30):
    clock = torch.tensor(step)
    helpers.GAIN = 3 if step == 25 else 2
    x = torch.randn(5 if step == 17 else 3, 4)
    blocks(x).sum().backward(), train_step(torch.randn(3, 4)), amplify(x), shaped(x), counting(x), late(x)
    with torch.autocast("cpu", enabled=step == 13):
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
    return script(shared_project, "train.py", "--mode", "its own", "--help")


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
        ("late", "mismatch", 23),
        ("in_half", "mismatch", 14),
        ("amplify", "mismatch", 26),
        ("<lambda>", "mismatch", 18),
        ("Counting", "fallback", 0),
        ("holds_a_socket", "pass", 0),
        ("uses_a_generator", "invalid", 0),
        ("patched", "pass", 0),
        ("under_vmap", "invalid", 0),
        ("in_a_class", "mismatch", 1),
        ("in_another_module", "mismatch", 1),
        ("in_a_new_global", "mismatch", 1),
        ("of_its_thread", "pass", 0),
        ("lazy_user", "pass", 0),
    ],
)
def test_every_call_is_checked(ran, name, outcome, call):
    cell = cell_of(ran, name)
    assert (cell["outcome"], cell["call"]) == (outcome, call), cell["message"]


def test_the_script_writes_once_and_cells_have_its_lines(ran, shared_project):
    written = [(shared_project.folder / f"{name}.log").read_text() for name in ("imported", "train", "steps")]
    assert written == ["once\n", "step\n" * 30, "step\n" * 30]
    assert (shared_project.folder / "out/losses.txt").read_text() == "kept"
    line = SCRIPT.splitlines().index('    block.compile(backend="eager")') + 1
    assert cell_of(ran, "Block")["scenario"] == f"Block at train.py:{line}" and ran.status == 1
    assert "not checked: sin at train.py" in ran.output and "compared 30 of 30 calls" in ran.output
    assert cell_of(ran, "whole")["rerun"] == "compile-suite script --mode=own train.py ..."


def test_a_failure_has_a_repro_script(ran, shared_project):
    shared_project.write(
        "two.json", json.dumps({**ran.results, "cells": [cell_of(ran, n) for n in ("Block", "amplify")]})
    )
    assert "2 of 2 failing cells confirmed" in shared_project.command("repro", "two.json", "--out=repro").output


def test_a_gpt_passes_with_inductors_own_dropout_and_is_red_with_a_bug_in_one_block(project):
    shutil.copy(GPT, project.folder)
    ran = script(project, "--stop-after=13", "gpt.py", "--steps=1000000", "--layers=1")
    assert ran.status == 0 and "was stopped after 13 compiled calls" in ran.output, ran.output
    cell = cell_of(ran, "GPT")
    assert (cell["mode"], cell["calls"], cell["backwards"], cell["unchecked"]) == ("inductor", 13, 11, [])
    assert len((project.folder / "train.log").read_text().splitlines()) == 1
    ran = script(project, "gpt.py", "--steps=10", "--layers=1", "--backend=aot_eager", SUBJECT_BUG="0")
    if tuple(map(int, cell_of(ran, "GPT")["torch"].split(".")[:2])) < (2, 14):  # which mends the bug
        assert ran.status == 1 and "first failing mode: aot" in ran.output and "value at call 11" in ran.output


@pytest.mark.parametrize(
    ("text", "arguments", "variables", "cause"),
    [
        ("raise KeyError('planted')", ["it.py"], {}, "it.py exited with status 1, and no compiled call"),
        ("import os; os.abort()", ["it.py"], {}, "was killed by SIGABRT"),
        ("def (", ["it.py"], {}, "SyntaxError"),
        ("print('trained')", ["it.py"], {}, "it.py compiles nothing"),
        ("", ["absent.py"], {}, "no such file: absent.py"),
        ("", ["-m", "absent"], {}, "No module named absent"),
        ("", ["python", "it.py"], {}, "with no python before it"),
        ("", ["--budget=0", "it.py"], {}, "--budget must be a positive whole number"),
        ("open('ran', 'w')", ["--mode=absent:backend", "it.py"], {}, "cannot load the backend"),
        ("", [], {}, "name the script"),
        ("", ["it.py"], {"WORLD_SIZE": "2"}, "script --ranks N"),
        ("", ["--stop-after=0", "it.py"], {}, "--stop-after must be a positive whole number"),
        ("", ["--vary=dinamic", "it.py"], {}, "did you mean 'dynamic'?"),
    ],
)
def test_what_cannot_be_checked_exits_2_and_says_why(project, text, arguments, variables, cause):
    project.write("it.py", text)
    ran = script(project, *arguments, **variables)
    assert ran.status == 2 and cause in ran.output and "compile_suite/" not in ran.output
    assert not (project.folder / "ran").exists()


def test_compare_takes_a_script_or_a_target(project):
    project.write("it.py", "import sys\nassert sys.argv[1:] == ['--old']\nprint('trained')")
    sides = ["compare", f"--old={sys.executable}", f"--new={sys.executable}"]
    assert "it.py compiles nothing" in project.command(*sides, "--mode", "aot", "script", "it.py", "--old").output
    project.write("model.py", "import torch\ndef build(): return torch.nn.Tanh(), {'input': torch.ones(2)}")
    ran = project.command(*sides, "--mode", "eager", "model.py:build")
    assert ran.status == 0 and "model.py:build on cpu: pass" in ran.output and "nothing got worse" in ran.output
