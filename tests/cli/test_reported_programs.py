"""The programs in tests/cases, on the installed torch, and their repro scripts."""

import json
from importlib import metadata

import pytest
from harness import ROOT

CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
RELEASE = metadata.version("torch").partition("+")[0]
# The catalog has the others. These cover each way to fail, and each way that a repro script looks at a value.
SAMPLE = [
    "annealed_loss_threshold_goes_stale",
    "autocast_exit_skipped_after_error",
    "autocast_off_region_backward_in_bf16",
    "bad_index_in_openmp_kernel_aborts",
    "index_add_accepts_negative_index",
    "scatter_result_shares_input_storage",
    "variance_of_offset_data_is_inexact",
]
MAY_BE_INVALID = {"same_error_in_both_modes": "need an even number", "empty_scratch_space": "uninitialised memory"}


def test_correct_programs_raise_no_alarm(project):
    programs = sorted((CASES / "correct").glob("*.py"))
    ran = project.command("check", *(f"{program}:build" for program in programs), "--mode=inductor")
    assert len(ran.results["cells"]) == len(programs) == 18
    for cell in ran.results["cells"]:
        cause = next((cause for name, cause in MAY_BE_INVALID.items() if name in cell["scenario"]), None)
        assert cell["outcome"] == ("invalid" if cause else "pass"), cell
        assert (cause or "") in cell["message"]


@pytest.mark.skipif(RELEASE not in EXPECTED[SAMPLE[0]]["first_failing_mode"], reason="not measured on this torch")
def test_bugs_are_found_in_their_layer_and_reproduced(project):
    ran = project.command("check", *(f"{CASES}/bugs/{name}.py:build" for name in SAMPLE))
    for name in SAMPLE:
        assert (
            f"{name}.py:build on cpu: first failing mode: {EXPECTED[name]['first_failing_mode'][RELEASE]}" in ran.output
        )
    ran = project.command("repro", "out.json", "--out=repro")
    assert "8 of 8 failing cells confirmed" in ran.output, ran.output


@pytest.mark.skipif(RELEASE not in EXPECTED[SAMPLE[0]]["first_failing_mode"], reason="not measured on this torch")
def test_a_small_element_with_no_correct_digit_is_a_note_unless_strict(project):
    for flags, outcome in (([], "pass"), (["--strict"], "mismatch")):
        ran = project.command("check", f"{CASES}/bugs/erf_loses_small_arguments.py:build", "--mode=inductor", *flags)
        assert ran.cell(":build", "inductor")["outcome"] == outcome
        assert "small_value at call 1, out" in ran.output
