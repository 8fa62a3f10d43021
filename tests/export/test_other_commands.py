"""The modes that export work wherever a mode does."""

from importlib import metadata
from pathlib import Path

import pytest
from harness import ROOT

BUGS = ROOT / "tests" / "cases" / "export" / "bugs"
TARGETS = Path(__file__).with_name("targets.py")
BLOCKED = "raise ImportError('a script must not need this')"
on_2_13 = pytest.mark.skipif(not metadata.version("torch").startswith("2.13."), reason="the bugs are those of 2.13")
LIBRARY = """
import torch

class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(3))

    def forward(self, x):
        self.level = self.level * 2
        return x * self.level

def blend(a, b, kind=torch.float32):
    return (a * 2 - b).to(kind)
"""
TESTS = """
import torch, lib

def test_it():
    x = torch.randn(3)
    lib.Scale()(x), lib.blend(x, x), lib.blend(torch.randn(2, 2).t(), torch.randn(2), torch.float64)
"""
SERVE = """
import torch

def head(x):
    return x.sum(0) if x.shape[0] > 1 else x[0] * 2

model = torch.nn.Linear(3, 3)
good, bad = torch.compile(model, backend="eager"), torch.compile(head, backend="eager")
for rows in (4, 2, 1):
    good(torch.randn(rows, 3)), bad(torch.randn(rows, 3))
"""
SCENARIOS = """
@scenario
def changes_between_calls(run):
    layer = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    region = run.compile(layer)
    region(torch.randn(3, 2))
    layer.eval()
    region(torch.randn(4, 2))
    torch.nn.init.ones_(layer[0].weight)
    region(torch.randn(5, 2))

@scenario
def declares(run):
    region = run.compile(lambda x: x + 1 if x.shape[0] == 1 else x, dynamic_shapes=({0: torch.export.Dim.AUTO},))
    region(torch.ones(3)), region(torch.ones(1))

@scenario(export=False)
def opts_out(run):
    run.compile(torch.sin)(torch.ones(1))
"""


def fails_alone(project, script):
    project.write(Path(script).with_name("compile_suite.py"), BLOCKED)
    return project.python(script)


@on_2_13
def test_an_export_bug_is_shrunk_to_its_line_and_pinned(project):
    flags = ["--mode=export", "--dynamic-shapes=DYNAMIC_SHAPES", "--json=out.json"]
    ran = project.command("shrink", f"{BUGS}/declared_batch_of_one_rejected.py:build", *flags)
    shrunk = ran.cell(":build", "export")["shrunk"]
    assert "votes.view(3, -1)" in shrunk["line"]["text"] and len(shrunk["operators"]) == 1, ran.output
    assert shrunk["confirmed"] and "Guard failed" in fails_alone(project, shrunk["script"]).output
    ran = project.command("pin", shrunk["script"], "--name=batch")
    assert "1 cell of 5 now expected to fail: export" in ran.output, ran.output
    ran = project.pytest("tests", "-m", "export")  # its scenario names the mode
    assert ran.status == 0 and [*ran.outcomes.values()] == [("error", True)]


@on_2_13
def test_buffers_stay_buffers_while_they_are_shrunk(project):
    ran = project.command(
        "shrink", f"{BUGS}/aliased_buffers_fail_to_decompose.py:build", "--mode=export", "--json=out.json"
    )
    shrunk = ran.cell(":build", "export")["shrunk"]
    assert shrunk["line"]["text"] == "self.totals.add_(x)" and shrunk["confirmed"], ran.output


def test_a_fault_of_tracing_is_shrunk_to_its_line(project):
    names = ("branch_on_data", "python_counter")
    ran = project.command("shrink", *(f"{TARGETS}:{name}" for name in names), "--mode=export", "--json=out.json")
    data, counter = (ran.cell(f":{name}", "export")["shrunk"]["line"]["text"] for name in names)
    assert data.endswith("# data") and "self.calls + 1 if" in counter, ran.output


def test_the_script_of_a_call_that_the_harness_added_fails_alone(project):
    project.command("check", f"{TARGETS}:wrong_at_the_top", "--mode=export", "--dynamic-shapes=ROWS")
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output
    (script,) = project.folder.glob("repro/*export*.py")
    assert "Tensor-likes are not close" in fails_alone(project, script).output


def test_scenarios_run_only_when_asked_and_get_baselines(project):
    project.scenarios(SCENARIOS)
    collected = project.pytest("--collect-only", "-q").output
    assert "-inductor]" in collected and "-export]" not in collected and "-aoti]" not in collected
    ran = project.pytest("--compile-mode=dynamo,export", EXPECTTEST_ACCEPT="1")
    assert {name[0].partition("/")[2]: it for name, it in ran.outcomes.items() if name[1] == "export"} == {
        "changes_between_calls": ("pass", True),
        "declares": ("mismatch", False),
    }, ran.output
    assert ran.cell("declares", "dynamo")["ok"] and ran.cell("changes_between_calls", "export")["graphs"] == 3
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output
    assert project.command("report", "out.json", "--html=page.html").status == 1
    assert "it begins at exporting" in (project.folder / "page.html").read_text()
    project.command("xfail", "out.json")
    assert project.pytest("--compile-mode=export", EXPECTTEST_ACCEPT="1").status == 0
    assert project.pytest("--compile-mode=export").status == 0


def test_replay_follows_each_call_with_new_values(project):
    project.write("lib.py", LIBRARY)
    project.write("test_lib.py", TESTS)
    ran = project.pytest("--compile-replay=lib", "--compile-mode=export")
    scale, blend = (ran.cell(name, "export") for name in ("lib.Scale.forward", "lib.blend"))
    assert (scale["outcome"], scale["calls"]) == ("pass", 2), ran.output
    assert blend["outcome"] == "mismatch" and "with new values" in blend["notes"][0], ran.output
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output


def test_a_scripts_calls_go_to_one_program_and_one_package(project):
    project.write("serve.py", SERVE)
    ran = project.command("script", "--mode=export", "--json=out.json", "serve.py")
    outcomes = {name.split()[0]: it[0] for (name, mode), it in ran.outcomes.items() if mode == "export"}
    assert outcomes == {"Linear": "pass", "head": "mismatch"}, ran.output


def test_a_confined_call_can_be_packaged(project):
    project.write("lib.py", "def double(x):\n    return x * 2\n")
    project.write("test_lib.py", "import torch, lib\n\ndef test_it():\n    lib.double(torch.randn(3))\n")
    ran = project.pytest("--compile-replay=lib", "--compile-mode=aoti")
    cell = ran.cell("lib.double", "aoti")
    assert (cell["outcome"], cell["calls"]) == ("pass", 2) and "held back" not in str(cell["notes"]), ran.output


def test_a_hunt_and_a_tier_run_exported(project):
    ran = project.command("hunt", "--mode=export", "--programs=4", "--no-shrink", "--json=out.json")
    assert any(cell["outcome"] == "pass" and cell["graphs"] for cell in ran.results["cells"]), ran.output
    ran = project.command("run", "--mode=export", "--op=topk,aten.rand")
    assert ran.status == 0 and {*ran.outcomes.values()} == {("pass", True)}, ran.output
    assert ran.output.count("which export does not promise") == 1
