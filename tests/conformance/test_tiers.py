import re

import pytest

QUIETLY = ("-q", "--tb=no", "--show-capture=no")
FOUR = ["aten._softmax", "aten.convolution_backward", "aten.cumsum", "aten.gelu"]


def pointed_to(ran):
    return sorted(re.findall(r"points to: (.*)", ran.output))


def test_the_default_tier_names_four_wrong_operators(project):
    ran = project.command("run", "--scenario=networks/*", "--mode=vendor:four_wrong", *QUIETLY)
    assert ran.status == 1
    assert pointed_to(ran) == FOUR
    assert sum(not cell["ok"] for cell in ran.results["cells"]) == 4


@pytest.fixture(scope="module")
def four_wrong(shared_project):
    operators = "--op=gelu,softmax,softmin,cumsum,conv2d,neg,linear"
    return shared_project.command("run", operators, "--mode=vendor:plain,vendor:four_wrong", *QUIETLY)


def test_ops_names_them_once_each_and_plain_aot_eager_is_green(four_wrong):
    assert pointed_to(four_wrong) == FOUR
    assert re.search(r"points to: aten._softmax\n +so do 3 more cells: .*ops/softmax\[float32\]", four_wrong.output)
    assert all(cell["ok"] for cell in four_wrong.results["cells"] if cell["mode"] == "vendor:plain")


def test_a_red_cell_names_its_samples_as_they_fail_alone(four_wrong):
    cell = four_wrong.cell("cumsum[float32]", "vendor:four_wrong")
    assert cell["failures"] and all("strides" in failure["sample_name"] for failure in cell["failures"])
    assert cell["signature"]["path"] == "out" and cell["samples"] > len(cell["failures"])
    gradient = four_wrong.cell("conv2d[float32]", "vendor:four_wrong")["signature"]
    assert (gradient["kind"], gradient["path"]) == ("gradient", "args[2].grad")


def test_each_report_has_the_coverage(four_wrong, shared_project):
    assert re.search(
        r"vendor:four_wrong, cpu@\S+: \d+ of \d+ reached the backend \(4 differed, \d+ delegated", four_wrong.output
    )
    ran = shared_project.python("-m", "compile_suite", "report", "out.json", "--html=a.html", "--markdown=a.md")
    assert "4 differed" in ran.output
    markdown, page = ((shared_project.folder / name).read_text() for name in ("a.md", "a.html"))
    assert re.search(r"\| aten.gelu.default \| yes \| .* \| differed \| ops/nn.functional.gelu", markdown)
    assert re.search(r"aten.var.dim .* never tried \| torch decomposes it", markdown)
    assert re.search(r"Delegated in vendor:plain.*\n\n.*aten.neg.default", markdown)
    assert "aten.gelu.default (core): ops/nn.functional.gelu[float32]" in page


def test_each_distinct_failure_is_reported_and_a_crash_costs_one_sample(project):
    ran = project.command("run", "--op=topk,sin", "--mode=vendor:troubled", *QUIETLY)
    failures = ran.cell("topk[float32]", "vendor:troubled")["failures"]
    assert {failure["outcome"] for failure in failures} == {"error", "crash", "mismatch"}
    for words in ("largest=False): error", "topk(float32[], 1): ", "no smallest", "SIGSEGV", "value at call 1"):
        assert words in ran.output
    assert ran.cell("sin[float32]", "vendor:troubled")["signature"]["kind"] == "stride"


def test_a_generator_is_held_to_its_range_and_distribution(project):
    chosen = [f"--scenario=ops-full/{name}[float32-draws]" for name in ("rand", "randn", "uniform")]
    ran = project.command("run", *chosen, "--mode=vendor:own_generator", *QUIETLY)
    messages = [cell["message"] for cell in ran.results["cells"]]
    assert "draws 1.0" in messages[0] and "away from eager's" in messages[1] and not messages[2]


def test_the_full_tier_is_narrowed_and_sharded(project):
    narrowed = ("--tier=ops-full", "--op=neg,diag", "--dtype=int8,float32", "--mode=aot", *QUIETLY)
    ran = project.command("run", *narrowed, "--shard=1/2")
    assert ran.status == 0, ran.output
    names = ["ops-full/diag[float32-errors]", "ops-full/diag[int8]", "ops-full/neg[float32]"]
    assert [cell["scenario"] for cell in ran.results["cells"]] == names
    assert all(cell["samples"] for cell in ran.results["cells"])


def test_a_module_shows_a_wrong_gradient_of_its_parameter(project):
    ran = project.command("run", "--tier=modules", "--op=Conv1d,BatchNorm1d", "--mode=vendor:four_wrong", *QUIETLY)
    assert ran.cell("nn.Conv1d[float32]", "vendor:four_wrong")["signature"]["path"] == "args[0].bias.grad"
    assert ran.cell("nn.BatchNorm1d[float32]", "vendor:four_wrong")["ok"]
