"""The mode aoti, the reported bugs, and files that are shipped. Each package takes seconds, so there are few."""

from importlib import metadata
from pathlib import Path

import pytest
from harness import ROOT, changes, tree_of

CASES = ROOT / "tests" / "cases" / "export"
TARGETS = Path(__file__).with_name("targets.py")
on_2_13 = pytest.mark.skipif(not metadata.version("torch").startswith("2.13."), reason="the bugs are those of 2.13")
MODEL = """
import torch

def build():
    torch.manual_seed(1)
    model = torch.nn.Sequential(torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16)).eval()
    return model, [(torch.randn(3, 4),), (torch.randn(6, 4),)]

def retrained():
    model, calls = build()
    model[0].weight.data[5, 0] += 1e-7  # which no result shows
    return model, calls

def recoded():
    model, calls = build()
    model[1].eps = 1e-2
    return model, calls

if __name__ == "__main__":
    model, calls = build()
    program = torch.export.export(model, calls[0], dynamic_shapes=({0: torch.export.Dim("batch")},))
    torch.export.save(program, "program.pt2")
    torch.export.save(torch.export.export(model, calls[0]), "static.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path="package.pt2")
"""


@on_2_13
def test_reported_bugs_are_red_in_their_first_mode_and_correct_programs_pass(project):
    firsts = {
        "bugs/aliased_buffers_fail_to_decompose": "first failing mode: export",
        "bugs/package_step_counter_sticks": "first failing mode: aoti",
        "bugs/package_swaps_dict_entries": "first failing mode: aoti",
        "correct/keywords_in_dict_out": "pass",
        "correct/running_average_in_buffers": "pass",
    }
    ran = project.command("check", *(f"{CASES / name}.py:build" for name in firsts), "--mode=export,aoti")
    for name, state in firsts.items():
        assert f"{name}.py:build on cpu: {state}\n" in ran.output, ran.output
    stages = [ran.cell(f"{name}.py:build", state.split()[-1])["stage"] for name, state in [*firsts.items()][:3]]
    assert stages == ["decomposing", "packaging", "packaging"]
    assert "AOTI_RUNTIME_CHECK_INPUTS" not in ran.output


def test_a_package_that_takes_what_it_should_refuse_is_red_and_its_script_shows_it(project):
    ran = project.command("check", f"{TARGETS}:other_dtype", "--mode=aoti")
    cell = ran.cell(":other_dtype", "aoti")
    assert (cell["outcome"], cell["call"], cell["beneath"]) == ("mismatch", 2, {"export": "pass"}), ran.output
    assert "AOTI_RUNTIME_CHECK_INPUTS" in cell["message"]
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output
    ran = project.command("check", f"{TARGETS}:other_dtype", "--mode=aoti", AOTI_RUNTIME_CHECK_INPUTS="1")
    assert (
        ran.status == 0 and "not compared: call 2, since it is outside what was exported, and is refused" in ran.output
    )


def test_the_file_that_ships_is_compared_with_the_model(project):
    project.write("model.py", MODEL)
    assert project.python("model.py").status == 0
    before = tree_of(project.folder)
    for file, mode in (("program.pt2", "export"), ("package.pt2", "aoti")):
        ran = project.command("check", "model.py:build", "model.py:retrained", "model.py:recoded", f"--artifact={file}")
        assert ran.outcomes == {
            ("model.py:build", mode): ("pass", True),
            ("model.py:retrained", mode): ("error", False),
            ("model.py:recoded", mode): ("mismatch", False),
        }, ran.output
        assert "the file has another 0.weight than the model" in ran.output and "to find the line" not in ran.output
        assert ran.output.count(f"first failing mode: {mode}") == 2
    ran = project.command("check", "model.py:build", "--artifact=static.pt2")
    assert ran.status == 1 and ran.cell(":build", "export")["call"] == 2
    ran = project.command("check", "model.py:build", "--artifact=package.pt2", "--mode=export")
    assert ran.status == 2 and "is a file for the mode aoti" in ran.output
    assert changes(before, project.folder) <= {"out.json"}
