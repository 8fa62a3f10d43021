"""From ``shrink`` to ``pin``: nothing of the user's is replaced, and a pin is whole or absent."""

import shutil
import signal

import pytest
from harness import Project, changes, marked, tree_of, wait_until

from compile_suite.hunting.pinning import scenario_text
from compile_suite.shrinking.facts import Facts

TUNED = """
import torch

torch._dynamo.config.capture_scalar_outputs = True

def first(): return lambda x: (x * 2).erf() + 1, (torch.randn(4),)
def second(): return lambda x: (x - 1).expm1() * 3, (torch.randn(5),)
"""
MINE = "import torch._dynamo\ndef test_mine(): assert not torch._dynamo.config.capture_scalar_outputs"
EDITED = """
import signal
import torch
import mylib

mylib.configure()
SCALE = mylib.scale()
signal.alarm(5)

@mylib.traced
def helper(x):
    return x * SCALE

@torch.no_grad()
def program(x):
    return helper(x)

def run(function):
    return function(torch.ones(1))

run(torch.compile(program))
"""


@pytest.fixture(scope="module")
def shrunk(shared_project):
    shared_project.write("tuned.py", TUNED)
    shared_project.write("shrunk/results.json", '{"accuracy": 0.93}')
    shared_project.write("tests/test_mine.py", MINE)
    for target in ("first", "second"):
        shared_project.command("shrink", f"tuned.py:{target}", "--mode=chip:backend")
    return shared_project.folder


@pytest.fixture
def project(shrunk, tmp_path):
    shutil.copytree(shrunk, tmp_path, dirs_exist_ok=True)
    return Project(tmp_path)


def pinning(project):
    return ["pin", next(project.folder.glob("shrunk/*first*.py")), "--name=found", "--to=tests/found"]


def test_shrink_keeps_a_results_file_that_is_not_its_own(shrunk):
    assert (shrunk / "shrunk/results.json").read_text() == '{"accuracy": 0.93}'
    assert "tuned.py:second" in (shrunk / "shrunk/results-2.json").read_text()


def test_a_stopped_pin_leaves_nothing_and_a_whole_one_keeps_its_settings_to_itself(project):
    (scratch := project.folder / "tmp").mkdir()
    before = tree_of(project.folder)
    process = project.start("-m", "compile_suite", *pinning(project), MARK=str(scratch), TMPDIR=str(scratch))
    wait_until(lambda: len(marked(str(scratch))) > 4)
    process.send_signal(signal.SIGTERM)
    assert process.wait(120) == 143 and not marked(str(scratch))
    assert not {name for name in changes(before, project.folder) if not name.startswith("tmp/torchinductor")}

    pinned = project.command(*pinning(project))
    assert pinned.status == 0 and "it carries tensors from your program" in pinned.output, pinned.output
    assert "capture_scalar_outputs = True" in (project.folder / "tests/found/test_found.py").read_text()
    tested = project.pytest("tests", "--compile-mode=eager,chip:backend")
    assert "2 passed, 1 xfailed" in tested.output, tested.output


def test_a_pin_that_is_refused_at_its_end_leaves_nothing(project):
    entry = '[[xfail]]\nscenarios = ["tests/found/test_*"]\noutcome = "error"\nmatch = "x"\nreason = "Mine."\n'
    project.write("baselines/xfails/mine.toml", entry)
    before = tree_of(project.folder)
    refused = project.command(*pinning(project))
    assert refused.status == 2 and "overlaps" in refused.output and not changes(before, project.folder), refused.output


def test_importing_a_pinned_scenario_sets_nothing_up(project):
    text = scenario_text(project.write("edited.py", EDITED), Facts(title="", mode="aot", device="cpu"))
    head, _, scenario = text.partition("@scenario")
    assert "mylib" not in head and "alarm" not in text and "@torch.no_grad()\ndef program" in head
    assert "global SCALE, helper, mylib\n    import mylib\n    mylib.configure()\n" in scenario
