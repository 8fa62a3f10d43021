"""What ``shrink`` takes, and how it ends."""

import json
import os
import re
import shlex
import signal
from importlib import metadata

import pytest
from harness import ROOT, result, results_file

LIBRARY = """
import torch

def gate(x):
    scaled = x * 0.5
    return x * scaled.erf()  # planted
"""
TARGET = LIBRARY + "\ndef build(): return gate, (torch.randn(300, 40),)"


def only_shrunk(ran):
    cells = ran.results["cells"]
    return next(part["shrunk"] for cell in cells for part in (cell, *cell.get("failures", ())) if part.get("shrunk"))


def assert_planted_line(project):
    project.folder.joinpath("out.json").rename(project.folder / "red.json")
    ran = project.command("shrink", "red.json", "--json=out.json", "-n1")
    shrunk = only_shrunk(ran)
    assert ran.status == 1 and shrunk["line"]["text"].endswith("# planted"), ran.output
    assert [it["name"] for it in shrunk["operators"]] == ["erf"] and shrunk["confirmed"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["target.py"], "names no function"),
        (["missing.json"], "missing.json"),
        (["pytest.ini"], "pytest.ini"),
        (["missing.py:build"], "missing.py"),
        (["target.py:build", "--minutes=soon"], "--minutes"),
        (["target.py:build", "--out=target.py"], "target.py"),
        (["green.json", "--scenario=other"], "no cell of the results"),
    ],
)
def test_bad_input_is_refused_by_name(project, arguments, words):
    project.write("target.py", TARGET)
    results_file(project.folder / "green.json", result())
    ran = project.command("shrink", *arguments)
    assert ran.status == 2 and words in ran.output and "Traceback" not in ran.output, ran.output


def test_a_green_results_file_has_nothing_to_shrink(project):
    ran = project.command("shrink", results_file(project.folder / "green.json", result()))
    assert ran.status == 0 and "nothing to shrink" in ran.output


def test_a_red_check_ends_with_a_command_that_finds_the_line(project):
    project.write("my model.py", TARGET.replace("300, 40", "4, 3"))
    last = project.warm("-m", "compile_suite", "check", "my model.py:build", "--mode=chip:backend").output.splitlines()
    command = shlex.split(last[-1].removeprefix("to find the line: "))
    assert command[:2] == ["compile-suite", "shrink"]
    assert "my model.py:6, in gate" in project.command(*command[1:]).output


def test_the_results_of_a_scenario(project):
    project.write("library.py", LIBRARY)
    project.scenarios("""
        from library import gate

        @scenario
        def gated(run):
            run.compile(lambda x: gate(x.sin()) + 1)(torch.randn(4, 3))
    """)
    project.pytest("--compile-mode=chip:backend")
    assert_planted_line(project)


def test_the_results_of_replay(project):
    project.write("library.py", LIBRARY)
    project.scenarios("from library import gate\ndef test_gate(): gate(torch.randn(4, 3))")
    project.pytest("--compile-replay=library", "--compile-mode=chip:backend")
    assert_planted_line(project)


def test_the_results_of_a_script(project):
    project.write("train.py", LIBRARY + "\nstep = torch.compile(gate, backend='eager')\nstep(torch.randn(4, 3))")
    project.command("script", "--mode=chip:backend", "--json=out.json", "train.py")
    assert_planted_line(project)


def test_the_results_of_an_operator(project):
    project.command("run", "--tier=ops", "--op=erf", "--mode=chip:backend")
    project.folder.joinpath("out.json").rename(project.folder / "red.json")
    ran = project.command("shrink", "red.json", "--json=out.json", "-n1")
    shrunk = only_shrunk(ran)
    assert [it["name"] for it in shrunk["operators"]] == ["erf"] and shrunk["confirmed"], ran.output


def test_ctrl_c_leaves_the_best_result_so_far(project):
    project.write("target.py", TARGET)
    process = project.start("-m", "compile_suite", "shrink", "target.py:build", "--mode=chip:backend")
    assert any("1 operator, 1 call" in line for line in process.stdout)
    os.killpg(process.pid, signal.SIGINT)
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 130 and "this is the best result so far" in output and "Traceback" not in output
    (cell,) = json.loads((project.folder / "shrunk" / "results.json").read_text())["cells"]
    assert cell["shrunk"]["line"]["number"] == 6 and not cell["shrunk"]["finished"]
    assert "Tensor-likes are not close" in project.python(cell["shrunk"]["script"]).output


def test_the_deadline_leaves_the_best_result_so_far(project):
    """The backend stalls on fewer rows, so the time runs out while the tensors are cut."""
    project.write("target.py", TARGET)
    project.write(
        "stalling.py",
        """
        import time, chip
        def backend(graph, inputs):
            time.sleep(600 * (len(inputs[0]) < 300))
            return chip.backend(graph, inputs)
        """,
    )
    ran = project.command("shrink", "target.py:build", "--mode=stalling:backend", "--minutes=1", "--json=out.json")
    shrunk = only_shrunk(ran)
    assert "the time ran out during the search; --minutes gives more" in shrunk["notes"] and not shrunk["finished"]
    assert shrunk["line"]["number"] == 6 and shrunk["confirmed"]
    assert len([*(project.folder / "shrunk").glob("*.pt")]) == 1


def test_a_crash_gets_a_line_though_the_time_runs_out_while_operators_are_dropped(project):
    project.write(
        "target.py",
        """
        import torch
        def program(x):
            x = x.cos()
            return x.sin().sin().sin()
        def build(): return program, (torch.ones(3),)
        """,
    )
    project.write(
        "stalling.py",
        """
        import os, time
        def backend(graph, inputs):
            time.sleep(600 * (sum(node.op == "call_method" for node in graph.graph.nodes) < 4))
            os.abort()
        """,
    )
    ran = project.command("shrink", "target.py:build", "--mode=stalling:backend", "--minutes=1", "--json=out.json")
    shrunk = only_shrunk(ran)
    assert "the time ran out during the search; --minutes gives more" in shrunk["notes"]
    assert shrunk["line"]["text"] == "return x.sin().sin().sin()" and "most of the operators" in shrunk["reason"]


@pytest.mark.skipif(not metadata.version("torch").startswith("2.13."), reason="the bug is one of torch 2.13's")
def test_a_real_bug_of_inductor_is_bisected_and_a_setting_is_the_way_round(project):
    project.write(
        "target.py",
        """
        import torch
        def build(): return lambda x: (x + torch.zeros_like(x)).reciprocal(), (torch.tensor([-0.0, 1.0]),)
        """,
    )
    ran = project.command("shrink", "target.py:build", "--mode=inductor", "--bisect", "--json=out.json", "-n1")
    assert only_shrunk(ran)["confirmed"] and "joint_graph" in only_shrunk(ran)["culprit"]
    assert "way round: set torch._inductor.config.joint_graph_constant_folding = False" in ran.output, ran.output


@pytest.mark.skipif(not metadata.version("torch").startswith("2.13."), reason="the bugs are torch 2.13's")
@pytest.mark.parametrize(
    ("name", "mode", "words"),
    [
        ("adam_zero_warmup_rate_gives_nan", "dynamo", ".step"),
        ("second_jacobian_of_trace_segfaults", "inductor", "trace|jacfwd"),
    ],
)
def test_a_fault_in_code_of_torch_s_own_gets_the_line_that_calls_it(project, name, mode, words):
    target = f"{ROOT}/tests/cases/bugs/{name}.py:build"
    ran = project.command("shrink", target, f"--mode={mode}", "--minutes=0.75", "-n1", "--json=out.json")
    line = only_shrunk(ran)["line"]
    assert line["file"].endswith(f"{name}.py") and re.search(words, line["text"]) and "Traceback" not in ran.output
