"""Other tests never redden unchanged code, and changed code does not get away."""

import pytest

LIBRARY = """
import os, threading, torch
PR = os.environ.get("PR")

def scale(x, normalize=False, talk=False):
    x = x * 2
    if talk:
        print(end="")
    return x / x.max().item() if normalize else x

def edited(x):
    y = x + 1
    return y * 2

def switched(x):
    y = x + 1
    if PR:
        print(end="")
    return y * 2

def guarded(x, lock=None):
    return x + 1

class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock() if PR else None

    def forward(self, x):
        return x * 2
"""
OLD = """
import torch, lib

def test_plain():
    lib.scale(torch.ones(3)), lib.edited(torch.ones(3)), lib.switched(torch.ones(3)), lib.Layer()(torch.ones(3))
    lib.guarded(torch.ones(3))

def test_normalize():
    lib.scale(torch.ones(3), True)
"""
SHAPES = """
import pytest, torch, lib

@pytest.mark.parametrize("size", range(4, 34))
def test_shapes(size):
    lib.scale(torch.ones(size)), lib.edited(torch.ones(size)), lib.switched(torch.ones(size))
"""
BRANCH = """
import threading, torch, lib

def test_talk():
    lib.scale(torch.ones(3), talk=True), lib.guarded(torch.ones(3), threading.Lock())
"""
REPLAY = ("--compile-replay=lib", "--compile-mode=dynamo")


@pytest.fixture(scope="module")
def project(shared_project):
    for name, text in (("lib", LIBRARY), ("test_old", OLD), ("test_shapes", SHAPES), ("test_branch", BRANCH)):
        shared_project.write(f"{name}.py", text)
    assert shared_project.pytest(*REPLAY, "test_old.py", EXPECTTEST_ACCEPT="1").status == 0
    return shared_project


def test_more_shapes_change_no_verdict_and_no_baseline(project):
    accepted = project.baselines()
    ran = project.pytest(*REPLAY, "test_old.py", "test_shapes.py")
    assert ran.status == 0 and not any(cell["verdict"] for cell in ran.results["cells"])
    assert project.command("accept", "out.json").status == 0 and project.baselines() == accepted


def test_a_subset_that_reaches_an_old_break_or_nothing_checkable_is_green(project):
    ran = project.pytest(*REPLAY, "test_branch.py")
    assert ran.outcomes == {("lib.scale", "dynamo"): ("pass", True), ("lib.guarded", "dynamo"): ("invalid", True)}
    assert "the code is unchanged, but other tests reach more" in ran.cell("lib.scale", "dynamo")["verdict"]


def test_a_constant_is_code_and_another_call_in_an_old_test_is_not(project):
    project.write("test_old.py", OLD + "    lib.scale(torch.ones(3), talk=True)\n")
    only = ("test_old.py", "--compile-scenario=lib.scale")
    edited_test = project.pytest(*REPLAY, *only)
    project.write("lib.py", LIBRARY + "DEBUG = True\n")
    edited_module = project.pytest(*REPLAY, *only)
    project.write("lib.py", LIBRARY), project.write("test_old.py", OLD)
    assert (edited_test.status, edited_module.status) == (0, 1)


def test_new_tests_do_not_hide_a_change_of_the_code(project):
    project.write(
        "lib.py", "# All lines move.\n" + LIBRARY.replace("1\n    return y", "1\n    print()\n    return y", 1)
    )
    ran = project.pytest(*REPLAY, PR="1")
    project.write("lib.py", LIBRARY)
    red = {cell["scenario"]: cell["verdict"] for cell in ran.results["cells"] if not cell["ok"]}
    assert red.keys() == {"lib.edited", "lib.switched", "lib.Layer.forward"}
    assert "compiles less" in red["lib.edited"] and "could be checked" in red["lib.Layer.forward"]


def test_a_mistyped_baselines_folder_is_refused_and_an_idle_exclusion_is_named(project):
    mistyped = project.pytest(*REPLAY, "test_old.py", "--compile-baselines=baselnes")
    assert mistyped.status == 2 and "there is no baselines folder" in mistyped.output
    patterns = [f"--compile-replay-exclude={name}" for name in ("edited", "lib.switched")]
    ran = project.pytest(*REPLAY, "test_old.py", "--compile-scenario=lib.scale", *patterns)
    assert "excluded nothing: 'edited'" in ran.output and ran.output.count("excluded nothing") == 1
    assert "has no records" not in ran.output
