"""Optional, and run by `tox -e libraries`."""

import re
from pathlib import Path

import pytest

TARGETS = [
    "bert_in_training",
    "llama",
    "llama_in_bfloat16",
    "conv_batchnorm_under_autocast",
    "gaussian_noise",
    "gaussian_blur",
    "warp",
]


@pytest.fixture(scope="module")
def ran(shared_project):
    return shared_project.command("check", *(f"{Path(__file__).with_name('models.py')}:{name}" for name in TARGETS))


@pytest.mark.parametrize("name", TARGETS)
def test_a_real_model_passes_forward_and_backward(ran, name):
    cells = [ran.cell(f":{name}", mode) for mode in ("eager", "dynamo", "aot", "inductor")]
    assert [(cell["outcome"], cell["message"]) for cell in cells] == [("pass", "")] * 4
    assert ran.cell(f":{name}", "aot")["backward_graphs"]
    # Adding noise has a backward with no operator, for which Inductor generates nothing.
    assert bool(cells[-1]["backward_graphs"]) == (name != "gaussian_noise")


def test_replay_leaves_the_tests_of_einops_as_they_are(project):
    def own_results(*options):
        ran = project.pytest("--pyargs", "einops.tests", "-v", *options, EINOPS_TEST_BACKENDS="torch,numpy")
        return ran, re.findall(r"^\S*(?<!replay)::(test\S+ [A-Z]+)", ran.output, re.MULTILINE)

    (_, plain), (ran, recorded) = own_results(), own_results("--compile-replay=einops", "--compile-mode=aot")
    assert len(plain) > 50 and recorded == plain
    assert ran.cell("einops.einops.rearrange", "aot")["graphs"]


@pytest.mark.parametrize(("arguments", "bug", "status"), [([], "", 0), (["--bf16"], "", 0), ([], "1", 1)])
def test_a_trainer_script_passes_unchanged_and_is_red_with_a_bug(project, arguments, bug, status):
    ran = project.command("script", Path(__file__).with_name("trainer.py"), *arguments, BUG=bug)
    assert ran.status == status and "GPT2LMHeadModel at trainer.py" in ran.output, ran.output
    assert ("first failing mode: aot" in ran.output) == bool(bug)


@pytest.mark.parametrize(("bug", "status"), [("", 0), ("1", 1)])
def test_the_trainer_on_two_ranks(project, bug, status):
    ran = project.command("script", "--ranks=2", Path(__file__).with_name("trainer.py"), BUG=bug)
    assert ran.status == status and ("first failing mode: aot" in ran.output) == bool(bug), ran.output


def test_a_bug_in_one_layer_of_distilgpt2_is_found_at_its_line(project):
    target = f"{Path(__file__).with_name('models.py')}:distilgpt2_with_a_bug"
    shrunk = project.command("shrink", target, "--json=out.json").cell(":distilgpt2_with_a_bug", "inductor")["shrunk"]
    assert shrunk["line"]["text"].endswith("# planted") and shrunk["confirmed"]
    assert shrunk["module"] == "GPT2LMHeadModel.transformer.h.3.mlp.act"


def test_minilm_ships_with_dynamic_sizes_and_a_fault_at_one_length_is_caught(project):
    targets = [f"{Path(__file__).with_name('models.py')}:minilm{end}" for end in ("", "_wrong_at_its_longest")]
    ran = project.command("check", *targets, "--mode=export,aoti", "--dynamic-shapes=MINILM_SHAPES", "--timeout=800")
    for mode in ("export", "aoti"):
        assert ran.cell(":minilm", mode)["outcome"] == "pass", ran.output
        wrong = ran.cell("_longest", mode)
        assert wrong["outcome"] == "mismatch" and wrong["notes"][0].endswith("with length = 128"), ran.output
