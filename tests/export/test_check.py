"""`check` in the mode export: the calls that it adds, what it holds a program to, and how it explains a failure."""

from pathlib import Path

import pytest
import torch
from harness import ROOT

from compile_suite.standalone.later_calls import later_calls, renewed

TARGETS = Path(__file__).with_name("targets.py")
CASES = ROOT / "tests" / "cases"
assigns_tensors = pytest.mark.skipif(torch.__version__ < "2.10", reason="its export refuses to set a tensor attribute")


def checked(project, *names, flags=()):
    ran = project.command("check", *(f"{TARGETS}:{name}" for name in names), "--mode=export", *flags)
    return {name: ran.cell(f":{name}", "export") for name in names} | {"": ran}


@pytest.fixture(scope="module")
def inferred(shared_project):
    names = """branch_on_an_unseen_one changing_rows branch_between_calls branch_on_data given_twice frozen_values
        python_counter harmless_notes state_that_no_output_shows unregistered_argument returns_named_tuple
        one_row_first frozen_position ignored_mask spectral_norm"""
    return checked(shared_project, *names.split())


@pytest.fixture(scope="module")
def declared(shared_project):
    names = """plain beyond_its_range stateful_beyond_its_range wrong_at_the_top branch_on_many fixed_rows
        cache_that_its_calls_fill"""
    return checked(shared_project, *names.split(), flags=["--dynamic-shapes=ROWS"])


def test_one_program_serves_calls_of_several_sizes(inferred):
    cell = inferred["changing_rows"]
    assert (cell["outcome"], cell["graphs"], cell["calls"]) == ("pass", 1, 10)


@pytest.mark.parametrize(
    ("name", "call", "words"),
    [
        ("branch_on_an_unseen_one", 6, "= 1"),
        ("given_twice", 3, "no tensor given twice"),
        ("frozen_values", 3, "new values"),
        ("python_counter", 2, ""),
        ("frozen_position", 4, "one lower"),
        ("ignored_mask", 4, "one lower"),
    ],
)
def test_a_call_after_the_example_shows_what_was_frozen(inferred, name, call, words):
    cell = inferred[name]
    assert (cell["outcome"], cell["call"], cell["stage"]) == ("mismatch", call, "exporting")
    assert words in cell["notes"][0]


@assigns_tensors
def test_buffers_are_compared_and_python_state_is_named(inferred):
    assert inferred["state_that_no_output_shows"]["message"].startswith("state at call 1, fn.level")
    cell = inferred["harmless_notes"]
    assert cell["outcome"] == "pass"
    assert any("fn.calls" in note and "fn.last" in note for note in cell["unchecked"]), cell["unchecked"]


def test_the_edges_of_a_declared_range_are_tried(declared):
    assert "the harness added calls with: new values; rows = 1; rows = 2; rows = 50" in declared["plain"]["notes"]
    wrong = declared["wrong_at_the_top"]
    assert wrong["outcome"] == "mismatch" and wrong["notes"][0].endswith("with rows = 50")


@pytest.mark.parametrize("name", ["beyond_its_range", "stateful_beyond_its_range"])
def test_a_refusal_outside_the_range_is_right_and_later_calls_are_still_compared(declared, name):
    cell = declared[name]
    assert (cell["outcome"], cell["calls"]) == ("pass", 8), cell["message"]
    assert any(note.startswith("not compared: call 2, since") and "is refused" in note for note in cell["unchecked"])


def test_a_call_of_the_users_that_the_program_refuses_is_red(inferred):
    cell = inferred["branch_between_calls"]
    assert (cell["outcome"], cell["call"]) == ("error", 2)
    assert cell["notes"][0].startswith("the guard x.size()[0] <= 8 is at") and cell["notes"][0].endswith("# many")


@assigns_tensors
def test_an_example_of_one_row_and_a_weight_that_is_set_anew_raise_no_alarm(inferred):
    assert inferred["one_row_first"]["outcome"] == inferred["spectral_norm"]["outcome"] == "pass"


def test_each_added_call_starts_from_the_first_state(declared):
    cell = declared["cache_that_its_calls_fill"]
    assert (cell["outcome"], cell["calls"], cell["graphs"]) == ("pass", 6, 1), cell["notes"]


def test_a_refusal_within_the_bounds_of_a_hint_is_red(project):
    cell = checked(project, "branch_on_many", flags=["--dynamic-shapes=BOUNDED"])["branch_on_many"]
    assert cell["outcome"] == "error" and "= 16" in cell["notes"][1]


def test_a_failed_export_is_explained_in_a_few_lines(inferred, declared):
    for cell, what, marker in (
        (inferred["branch_on_data"], "the ", "# data"),
        (declared["branch_on_many"], "the guard x.size()[0] <= 8", "# many"),
        (declared["fixed_rows"], "the guard x.size()[0] == 5", "# fixed"),
    ):
        assert (cell["outcome"], cell["stage"]) == ("error", "exporting")
        assert cell["notes"][0].startswith(what) and cell["lines"][0]["text"].endswith(marker), cell["notes"]
    assert "Traceback" not in declared[""].output


def test_a_red_says_at_which_stage_it_began(inferred):
    assert inferred["returns_named_tuple"]["message"].endswith("(it begins at saving and loading)")
    assert inferred["unregistered_argument"]["stage"] == "exporting"


def test_under_a_hint_only_sizes_that_the_program_admits_are_tried(project):
    cells = checked(project, "plain", "branch_on_one", flags=["--dynamic-shapes=AUTO"])
    assert cells["plain"]["outcome"] == "pass", cells[""].output
    assert cells["branch_on_one"]["outcome"] == "mismatch" and "= 1" in cells["branch_on_one"]["notes"][0]


def test_an_edge_that_is_too_large_is_named(project):
    (note,) = [
        it for it in checked(project, "plain", flags=["--dynamic-shapes=HUGE"])["plain"]["unchecked"] if "large" in it
    ]
    assert note.startswith(f"not made: a call with rows = {1 << 40}")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--mode=export", "--dynamic-shapes=NOWHERE"], "has no variable 'NOWHERE'"),
        (["--mode=export", "--dynamic-shapes=MISSPELT"], "MISSPELT does not fit the first call"),
        (["--dynamic-shapes=ROWS"], "is for the modes export and aoti"),
        (["--artifact=pytest.ini"], "is neither a saved exported program nor"),
        (["--artifact=absent.pt2"], "cannot use absent.pt2"),
    ],
)
def test_a_wrong_call_is_refused(project, flags, words):
    ran = project.command("check", f"{TARGETS}:plain", *flags)
    assert ran.status == 2 and words in ran.output and "Traceback" not in ran.output, ran.output


def test_correct_programs_pass_or_give_torchs_reason(project):
    reasons = {
        "constructs_a_tensor_subclass": "Creating a new Tensor subclass",
        "structured_outputs": "which is not a known type",
        "empty_scratch_space": "uninitialised memory",
        "same_error_in_both_modes": "need an even number",
    }
    programs = sorted((CASES / "correct").glob("*.py"))
    ran = project.command("check", *(f"{program}:build" for program in programs), "--mode=export")
    for program in programs:
        cell = ran.cell(f"{program.name}:build", "export")
        assert cell["ok"] == (program.stem not in reasons) and reasons.get(program.stem, "") in cell["message"], cell


def test_new_values_keep_the_form_and_the_domain_of_the_old():
    generator = torch.Generator().manual_seed(0)
    image = torch.rand(2, 3, 4, 5, generator=generator).contiguous(memory_format=torch.channels_last)
    mask, ids = torch.ones(6, 6).tril().bool(), torch.arange(24).view(2, 12)[:, ::2]
    (new_image, new_mask), keywords = renewed(((image, mask), {"ids": ids, "scale": 2.0}))
    for new, old in ((new_image, image), (new_mask, mask), (keywords["ids"], ids)):
        assert (new.dtype, new.shape, new.stride()) == (old.dtype, old.shape, old.stride()) and not new.equal(old)
    assert 0 < new_image.min() <= new_image.max() < 1 and new_mask.sum(1).equal(mask.sum(1))
    assert keywords["ids"].sort().values.equal(ids) and keywords["scale"] == 2.0


def test_derived_dimensions_move_with_their_root():
    bins = torch.export.Dim("bins", min=3, max=9)
    example = (torch.randn(6), torch.randn(5, 2)), {}
    calls = later_calls(lambda edges, heights: None, [example], ({0: bins + 1}, {0: bins}))
    assert [[tuple(it.shape) for it in call.arguments[0]] for call in calls[1:]] == [[(4,), (3, 2)], [(10,), (9, 2)]]
