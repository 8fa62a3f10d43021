"""Faults that only a well chosen and well copied call shows. A branch on is_compiling stands in for a miscompile."""

import json
import re

import pytest

LIBRARY = """
import functools, torch

def off():
    return int(torch.compiler.is_compiling())

def by_option(x, how="sum"):
    return {"sum": x.sum(), "mean": x.mean() + off()}[how]

def by_value(x):
    if x.min() < 0:
        x = x + off()
    return x * 2

def by_shape_in_place(x):
    if len(x) == 17:
        x.add_(off())
    return x.mul_(2)

def by_dtype(x):
    return x + off() * (x.dtype == torch.float64)

def gradient(x):
    return x + (x.detach() if off() else x)

def gradient_in_place(index, x):
    x.mul_(2)
    return x + (x.detach() if off() else x) + index.numpy().sum()

@torch.no_grad()
def clip(parameters, limit):
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.clamp_(max=limit + off())

def accumulate(sums, x):
    sums.append(x + (x.detach() if off() else x))

FAST = False

def by_switch(x):
    if FAST:
        return x + off()
    return x + 0

def skipped(x):
    return x + off()

class Plain(torch.optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.1})
        self.enabled = True

    @torch.no_grad()
    def step(self):
        for group in self.param_groups if self.enabled else []:
            for parameter in group["params"]:
                if parameter.grad is not None:
                    parameter.sub_(parameter.grad * (group["lr"] + self.error()))

    def error(self):
        return 0

class Faulty(Plain):
    def error(self):
        return off()

class Lazy(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.LazyLinear(2)

    def forward(self, x):
        return torch.dropout(self.layer(x), 0.5, True)

class Meter:
    def __init__(self):
        self.total, self.count = torch.zeros(()), 0
        self.update = self._counted(self.update)

    def _counted(self, method):
        @functools.wraps(method)
        def wrapper(*args):
            self.count += 1
            return method(*args)
        return wrapper

    def __getstate__(self):
        raise TypeError("a meter is not for pickling")

    def update(self, x):
        self.total += x.sum() + off()

class Warmup(torch.nn.Module):
    def __init__(self, size=0):
        super().__init__()
        self.steps, self.weights = 0, torch.nn.ParameterList(torch.ones(1) for _ in range(size))

    def forward(self, x):
        self.steps += 1
        return x * min(1.0, self.steps / 100)

class LargeWarmup(Warmup):
    def __init__(self):
        super().__init__(size=8)

class Steady(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.activation = lambda x: x.tanh()

    def forward(self, x):
        return self.activation(x)

def pieces(x):
    return broken(x) + 1

def more_pieces(x):
    return broken(x) - 1

def broken(x):
    y = x.sin()
    print(end="")
    return y.cos()
"""
TESTS = """
import pytest, torch, lib

@pytest.mark.parametrize("size", range(2, 40))
def test_shapes(size):
    lib.by_option(torch.ones(size)), lib.by_value(torch.ones(size)), lib.by_dtype(torch.ones(size))
    lib.by_shape_in_place(torch.ones(size)), lib.gradient(torch.ones(size))

def test_switch(monkeypatch):
    lib.by_switch(torch.ones(3))
    monkeypatch.setattr(lib, "FAST", True)
    lib.by_switch(torch.ones(3))

def test_rare():
    lib.by_option(torch.ones(3), "mean"), lib.by_dtype(torch.ones(3).double()), lib.skipped(torch.ones(3))
    lib.by_value(torch.ones(3)), lib.by_value(-torch.ones(3))
    lib.gradient_in_place(torch.ones(2), torch.ones(3))
    lib.accumulate([], torch.ones(3))
    lib.Lazy()(torch.ones(3, 4)), lib.Meter().update(torch.ones(3))
    lib.pieces(torch.ones(3)), lib.more_pieces(torch.ones(3))

USES = [lambda p: lib.clip(p, 0.5), lambda p: lib.Plain(p).step(), lambda p: lib.Faulty(p).step()]

@pytest.mark.parametrize("use", USES)
def test_gradients(use):
    parameter = torch.nn.Parameter(torch.ones(3))
    parameter.sum().backward()
    use([parameter])

@pytest.mark.parametrize("kind", [lib.Warmup, lib.LargeWarmup, lib.Steady])
def test_loop(kind):
    layer = kind()
    for size in range(2, 13):
        layer(torch.ones(size if kind is lib.Steady else 3))
"""


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.write("lib.py", LIBRARY)
    shared_project.write("test_it.py", TESTS)
    return shared_project.pytest("--compile-replay=lib", "--compile-mode=dynamo", "--compile-replay-exclude=*.skip*")


@pytest.mark.parametrize(
    ("name", "kind", "test"),
    [
        ("by_option", "value", "test_rare"),
        ("by_value", "value", "test_rare"),
        ("by_dtype", "value", "test_rare"),
        ("by_shape_in_place", "value", "test_shapes[17]"),
        ("gradient", "gradient", "with gradients for its inputs"),
        ("gradient_in_place", "gradient", "test_rare (its call 1, replayed as call 4 with gradients for its inputs)"),
        ("accumulate", "gradient", "with gradients for its inputs"),
        ("by_switch", "value", "test_switch"),
        ("clip", "gradient", "test_gradients"),
        ("Faulty.step", "state", "test_gradients"),
        ("Meter.update", "state", "test_rare"),
    ],
)
def test_a_fault_is_found_with_the_test_that_reaches_it(ran, name, kind, test):
    cell = ran.cell(f"lib.{name}", "dynamo")
    assert (cell["outcome"], cell["ok"], cell["signature"]["kind"]) == ("mismatch", False, kind)
    assert test in cell["notes"][0]


@pytest.mark.parametrize("name", ["Plain.step", "Lazy.forward", "Steady.forward"])
def test_what_is_right_is_compiled_and_green(ran, name):
    assert ran.outcomes[f"lib.{name}", "dynamo"] == ("pass", True)


@pytest.mark.parametrize("name", ["Warmup", "LargeWarmup"])
def test_a_loop_that_recompiles_at_every_call_falls_back(ran, name):
    cell = ran.cell(f"lib.{name}.forward", "dynamo")
    assert (cell["outcome"], cell["recompile_limit_hit"]) == ("fallback", True)
    assert f"test_loop[{name}]" in cell["notes"][0]


def test_the_summary_fits_a_screen_and_ranks_the_breaks(ran):
    summary = ran.output.partition("compile-suite replay of lib")[2].partition("\n=")[0]
    assert len(summary.splitlines()) <= 50 and "wrong or failing: 11, the first" in summary
    assert "lib.Meter.update (1 of 1 call, with backward)" in summary
    first_break = summary.partition("each blocks")[2].splitlines()[1:4]
    assert "in broken)" in first_break[0] and "and 1 more; met by test_it.py::test_rare" in first_break[1]
    assert first_break[2].strip().startswith("https://meta-pytorch.github.io/compile-graph-break-site/gb/gb0")
    assert "excluded: 1\n  lib.skipped" in summary and ("lib.skipped", "dynamo") not in ran.outcomes


def test_the_table_that_a_library_publishes(ran, shared_project):
    shared_project.command("report", "out.json", "--markdown=table.md")
    table = (shared_project.folder / "table.md").read_text()
    assert "| module | whole graph | partly compiled | not compiled | failing | could not be replayed |" in table
    assert "| lib | 3 | 2 | 2 | 11 | 0 |" in table and "| lib.pieces | partly compiled | 1 of 1 call | yes |" in table


def test_a_fault_in_an_added_backward_has_a_repro_script(ran, shared_project):
    cells = [cell for cell in ran.results["cells"] if cell["scenario"] in ("lib.gradient_in_place", "lib.Meter.update")]
    shared_project.write("two.json", json.dumps({**ran.results, "cells": cells}))
    assert "2 of 2 failing cells confirmed" in shared_project.command("repro", "two.json", "--out=repro").output


VALUES = """
import torch

def orient(x):
    return x.abs() if torch.compiler.is_compiling() else x * 1

def pick(x, order):
    return x["xyz".index(order[0])] - x["xyz".index(order[1])] * x["xyz".index(order[2])]

def sound(x):
    return x * 2 if x.sum() > 0 else -x
"""
SWEEPS = """
import itertools, torch, values

def test_values():
    for number in range(60):
        values.orient(torch.tensor([1.0, -1.0 if number == 41 else 2.0]))
        values.sound(torch.full((2,), number + 1.0))

def test_every_order():
    for order in itertools.product("xyz", repeat=3):
        values.pick(torch.randn(3, 4), "".join(order))
"""


def test_other_values_are_other_calls_and_a_sweep_is_no_loop(project):
    project.write("values.py", VALUES)
    project.write("test_it.py", SWEEPS)
    ran = project.pytest("--compile-replay=values", "--compile-mode=dynamo")
    assert "test_values (its call 42, " in ran.cell("orient", "dynamo")["notes"][0]
    assert ran.cell("pick", "dynamo")["outcome"] == "pass"
    assert ran.cell("sound", "dynamo")["sample"]["checked"] == 60
    assert re.search(r"the tests took \d+ s with recording, and their replay \d+ s \(\d+ CPU seconds\)", ran.output)
    project.command("report", "out.json", "--markdown=table.md")
    assert "| values.py:11: " in (project.folder / "table.md").read_text()


@pytest.mark.parametrize("cap", [2, 20])
def test_a_cap_on_calls_is_how_many_are_checked(project, cap):
    project.write("values.py", VALUES)
    project.write("test_it.py", SWEEPS)
    ran = project.pytest("--compile-replay=values", "--compile-mode=eager", f"--compile-replay-calls={cap}")
    assert [cell["sample"]["checked"] for cell in ran.results["cells"]] == [cap] * 3


def test_a_run_that_compares_nothing_is_not_green(project):
    project.write("lib.py", "def scale(x, source):\n    return x + next(source)")
    project.write("test_it.py", "import lib, torch\ndef test_it(): lib.scale(torch.ones(2), (n for n in range(9)))")
    ran = project.pytest("--compile-replay=lib", "--compile-mode=dynamo")
    assert ran.status == 2 and "so nothing was compared" in ran.output and not ran.results["complete"]
