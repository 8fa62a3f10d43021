import json
import os
import signal
import uuid
from importlib import metadata

import pytest
from harness import marked, wait_until

PROMOTION = "--mode=subtle:keeps_the_first_dtype"
MIXED_DTYPES = ["--start=15", "--programs=4"]


def programs_with(index, of):
    """The program that shows the fault on torch 2.13. Another release has other programs, so it gets them all."""
    is_known = metadata.version("torch").startswith("2.13.")
    return [f"--start={index}", "--programs=1"] if is_known else [f"--programs={of}"]


def findings_in(folder):
    return {file.with_suffix(".py"): json.loads(file.read_text()) for file in folder.glob("*.json")}


def test_a_planted_fault_is_found_pinned_and_then_known(project):
    hunt = [PROMOTION, *MIXED_DTYPES, "--json=out.json"]
    ran = project.command("hunt", *hunt)
    assert ran.status == 1, ran.output
    ((script, facts),) = findings_in(project.folder / "findings").items()
    failing = [cell for cell in ran.results["cells"] if not cell["ok"]]
    assert (facts["title"], facts["confirmed"], facts["count"]) == ("dtype: plain operators", True, len(failing))
    assert len(ran.results["cells"]) == 4 and ran.results["complete"]
    assert len(failing[0]["shrunk"]["operators"]) == 1
    assert "compile_suite" not in script.read_text() and script.read_text() in script.with_suffix(".md").read_text()
    assert "AssertionError" in project.python(script).output
    assert project.command("report", "out.json").status == 1

    pinned = project.command("pin", script)
    assert pinned.status == 0, pinned.output
    assert "exists already" in project.command("pin", script).output
    tested = project.pytest("--compile-mode=eager,aot,subtle:keeps_the_first_dtype", "tests")
    assert tested.status == 0 and "2 passed, 1 xfailed" in tested.output, tested.output

    again = project.command("hunt", *hunt, "--out=again")
    assert again.status == 0 and "1 known finding" in again.output, again.output
    assert not findings_in(project.folder / "again") and findings_in(project.folder / "again" / "known")


@pytest.mark.parametrize(
    ("flags", "title", "index"),
    [
        (["--mode=subtle:loses_a_write_through_a_view"], "value: plain operators", 3),
        (["--mode=subtle:loses_the_sign_of_a_gradient"], "gradient: ", 37),
        (["--mode=subtle:does_not_promote"], "dtype: plain operators", 135),
        (["--mode=subtle:keeps_its_first_sum"], "value: plain operators, varying arguments", 27),
        (["--mode=dynamo", "--import=forgetful"], "python_state: plain operators", 14),
    ],
)
def test_each_kind_of_planted_fault_is_found(project, flags, title, index):
    assert project.command("hunt", *flags, *programs_with(index, of=200)).status == 1
    found = [it for it in findings_in(project.folder / "findings").values() if it["mode"] in flags[0]]
    assert any(it["title"].startswith(title) and it["confirmed"] for it in found), found


def test_an_interrupted_hunt_keeps_its_findings(project):
    hunt = project.start("-m", "compile_suite", "hunt", PROMOTION, "--start=15", "--minutes=10", "--json=out.json")
    next(line for line in hunt.stdout if "new, from program" in line)
    hunt.send_signal(signal.SIGINT)
    output = hunt.communicate(timeout=120)[0]
    assert hunt.returncode == 130 and "new finding" in output and "Traceback" not in output, output
    found = findings_in(project.folder / "findings")
    assert found and {*found} == {*(project.folder / "findings").glob("*.py")}
    assert not json.loads((project.folder / "out.json").read_text())["complete"]


def test_a_hunt_that_is_interrupted_in_its_first_batch_leaves_nothing_behind(project):
    (scratch := project.folder / "tmp").mkdir()
    token = uuid.uuid4().hex
    hunt = project.start("-m", "compile_suite", "hunt", "--minutes=10", "-n1", MARK=token, TMPDIR=str(scratch))
    wait_until(lambda: any(name.endswith(".pt") for _, _, names in os.walk(scratch) for name in names))
    os.killpg(hunt.pid, signal.SIGINT)
    output = hunt.communicate(timeout=120)[0]
    assert hunt.returncode == 130 and "Traceback" not in output, output
    assert marked(token) == [] and not [*scratch.glob("compile-suite-*")]


def test_an_xfail_of_an_operator_s_cell_knows_its_finding(project):
    hunt = ["hunt", "--mode=subtle:gets_amax_wrong", *programs_with(23, of=70)]
    entry = '[[xfail]]\nscenarios = ["ops/amax[*]"]\noutcome = "mismatch"\nmatch = "^value"\nreason = "Ours is off."\n'
    project.write("baselines/xfails/mine.toml", entry)
    assert "Ours is off." in project.command(*hunt).output
    assert "value: amax" in [it["title"] for it in findings_in(project.folder / "findings" / "known").values()]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["hunt", "--programs=0"], "--programs must be a positive whole number"),
        (["hunt", "--minutes=soon"], "--minutes must be a positive number"),
        (["hunt", "--seed=-1"], "--seed must be a whole number from 0 up"),
        (["hunt", "--shard=3/2"], "a shard is I/N"),
        (["hunt", "--shard=3/4", "--programs=10"], "no program falls to shard 3/4"),
        (["hunt", "--mode=eager"], "the mode eager compiles no generated program"),
        (["hunt", "--out=pytest.ini"], "cannot write"),
        (["pin", "missing.py"], "missing.py is no Python file"),
        (["pin", "plain.py"], "a hunt leaves plain.json beside each"),
        (["pin", "edited.py", "--name=../up"], "--name must be"),
        (["pin", "edited.py"], "must still have the functions program and run"),
    ],
)
def test_bad_input_is_refused(project, arguments, complaint):
    project.write("plain.py", "")
    project.write("edited.py", "import torch\n")
    project.write("edited.json", '{"title": "value: roll", "mode": "aot", "device": "cpu"}')
    ran = project.command(*arguments)
    assert ran.status == 2 and complaint in ran.output and "Traceback" not in ran.output, ran.output
    assert not (project.folder / "tests").exists()
