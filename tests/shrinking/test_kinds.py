"""Each kind of failure, planted in one operator of a backend, is followed to its marked line."""

import shutil
from pathlib import Path

import pytest

MODELS = Path(__file__).with_name("models.py")
FIRST = {"value": "erf", "gradient": "softplus", "traced_otherwise": None}
OTHERS = {
    "state": "expm1",
    "written_argument": "triu",
    "strides": "cumsum",
    "one_large_number": "log1p",
    "third_call": "asinh",
    "behind_a_harmless_fault": "expm1",
    "after_a_graph_break": "erf",
    "seen_only_outside_the_graph": "floor",
    "in_a_checkpoint": "erf",
    "error": "cosh",
    "crash": "sinh",
    "hang": "atan",
    "side_effect": None,
}


def shrink(project, *names, options=()):
    shutil.copy(MODELS, project.folder)
    targets = [f"models.py:{name}" for name in names]
    return project.command("shrink", *targets, "--mode=chip:backend", "--json=out.json", *options)


def assert_found(ran, name, operator):
    shrunk = ran.cell(f":{name}", "chip:backend")["shrunk"]
    assert shrunk["line"]["text"].endswith(f"# {name}"), ran.output
    assert f"models.py:{shrunk['line']['number']}, in " in ran.output
    assert [it["name"] for it in shrunk["operators"]] == ([operator] if operator else [])
    assert shrunk["confirmed"] is (True if operator else None)
    assert bool(operator) != any("so there is no script" in note for note in shrunk["notes"])
    assert shrunk["way_round"] and shrunk["finished"]
    return shrunk


@pytest.fixture(scope="module")
def ran(shared_project):
    return shrink(shared_project, "sound", *FIRST, "small_and_sound")


@pytest.mark.parametrize("name", FIRST)
def test_the_line_the_module_and_the_operator_are_named(ran, name):
    assert assert_found(ran, name, FIRST[name])["module"] == "Model.middle"


def test_a_target_that_passes_gets_a_line(ran):
    assert ran.status == 1 and "models.py:sound on cpu: passes in chip:backend; nothing to shrink" in ran.output


def test_the_script_stands_alone_and_passes_once_the_fault_is_gone(ran, shared_project):
    script = shared_project.folder / ran.cell(":gradient", "chip:backend")["shrunk"]["script"]
    source = script.read_text()
    assert len(source.splitlines()) <= 60 and "compile_suite" not in source and "import models" not in source
    draft = script.with_suffix(".md").read_text()
    assert "softplus(scaled)" in draft and "torch.tensor([[" in source and "torch.tensor(" not in draft
    failed = shared_project.python(script)
    assert failed.status == 1 and "Tensor-likes are not close" in failed.output
    mended = shared_project.write("mended.py", source.replace("chip.backend", "'aot_eager'"))
    assert shared_project.python(mended).status == 0


def test_the_way_round_holds_when_it_is_typed_into_the_model(ran, project):
    assert ran.cell(":value", "chip:backend")["shrunk"]["way_round"] == "put @torch.compiler.disable on Gate.forward"
    head = "class Gate(nn.Module):\n"
    project.write("models.py", MODELS.read_text().replace(head, f"{head}    @torch.compiler.disable\n"))
    assert project.command("check", "models.py:value", "--mode=chip:backend").status == 0


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_kind_of_failure(project, name):
    """A second worker tries candidates that are mostly not needed, which pays only while the first one hangs."""
    ran = shrink(project, name, options=["--timeout=10"] if name == "hang" else ["-n1"])
    shrunk = assert_found(ran, name, OTHERS[name])
    source = (project.folder / shrunk["script"]).read_text() if shrunk["script"] else ""
    assert ("as_strided" in source) == (name == "strides")
    assert ("4321.0" in source) == (name == "one_large_number")
    assert name != "third_call" or shrunk["calls"] == [3]
    assert shrunk["module"].startswith("Model.middle") or name == "side_effect"


def test_ten_times_the_operators_cost_few_more_candidates(project):
    """All in one function, so that trying the functions alone does not help."""

    def candidates(length):
        lines = [f"x = (x + {(-1) ** index * index / 1000}).flip(0)" for index in range(length // 2)]
        lines[-length // 8] = "x = x.erf()  # planted"
        body = "".join(f"    {line}\n" for line in lines)
        project.write(
            "flat.py", f"import torch\ndef f(x):\n{body}    return x\ndef build(): return f, (torch.randn(8),)"
        )
        ran = project.command("shrink", "flat.py:build", "--mode=chip:backend", "-n1", "--json=out.json")
        shrunk = ran.cell(":build", "chip:backend")["shrunk"]
        assert shrunk["line"]["text"].endswith("# planted") and shrunk["operators_before"] == length - 1
        return shrunk["candidates"]

    few, many = candidates(40), candidates(400)
    print(f"{few} and {many} candidates")
    assert many <= 2 * few
