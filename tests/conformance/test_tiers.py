import json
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
        r"vendor:four_wrong, cpu@\S+: \d+ of \d+ reached the backend \(\d+ agreed, 4 differed", four_wrong.output
    )
    ran = shared_project.python("-m", "compile_suite", "report", "out.json", "--html=a.html", "--markdown=a.md")
    assert "4 differed" in ran.output
    markdown, page = ((shared_project.folder / name).read_text() for name in ("a.md", "a.html"))
    assert re.search(r"\| aten.gelu.default \| yes \| .* \| differed \| ops/nn.functional.gelu", markdown)
    assert re.search(r"aten.var.dim .* never tried \| torch decomposes it", markdown)
    assert "aten.gelu.default (core): ops/nn.functional.gelu[float32]" in page


def test_each_distinct_failure_is_reported_and_a_crash_costs_one_sample(project):
    ran = project.command("run", "--op=topk,sin", "--mode=vendor:troubled", *QUIETLY)
    failures = ran.cell("topk[float32]", "vendor:troubled")["failures"]
    assert {failure["outcome"] for failure in failures} == {"error", "crash", "mismatch"}
    for words in ("largest=False): error", "topk(float32[], 1): ", "no smallest", "SIGSEGV", "value at call 1"):
        assert words in ran.output
    assert ran.cell("sin[float32]", "vendor:troubled")["signature"]["kind"] == "stride"


def test_a_failure_of_the_shared_graph_alone_is_said_and_blames_no_sample(project):
    ran = project.command("run", "--op=sin", "--mode=vendor:wrong_in_large_graphs", *QUIETLY)
    assert ran.status == 0, ran.output
    assert "no sample fails alone, but a graph that" in ran.output
    assert "aten.sin.default" in ran.results["cells"][0]["forward_ops"]


def test_a_vendor_starts_from_an_unreviewed_list_and_ratchets(project):
    def run(*lacks):
        options = ("--import=vendor", "--mode=acme", f"--backend-option=lacks={[*lacks]}")
        return project.command("run", "--op=erf,erfc,tan", *options, *QUIETLY)

    first = run("erf", "erfc")
    assert first.status == 1 and "'--backend-option=lacks=[" in first.output
    assert "2 added" in project.command("xfail", "out.json").output
    known = run("erf", "erfc")
    assert known.status == 0 and "not yet reviewed: the xfail entries of 2 cells" in known.output
    moved = run("erf", "tan")
    assert moved.status == 1 and "unexpected pass" in moved.cell("erfc[float32]", "acme")["verdict"]
    pruned = project.command("xfail", "--prune", "out.json")
    assert pruned.status == 1 and "not listed: ops/tan" in pruned.output and "0 added, 1 removed" in pruned.output
    listed = (project.folder / "baselines/xfails/unreviewed.toml").read_text()
    assert 'scenarios = ["ops/erf[float32]"]' in listed and "reviewed = false\n" in listed

    moved.results["cells"] = [moved.cell("tan[float32]", "acme")]
    project.write("one.json", json.dumps(moved.results))
    repro = project.command("repro", "one.json", "--out=repro")
    assert repro.status == 0 and "1 of 1 failing cell confirmed" in repro.output, repro.output


def test_a_backend_is_found_by_its_entry_point(project):
    project.write("chip-1.0.dist-info/METADATA", "Name: chip\nVersion: 1.0\n")
    project.write("chip-1.0.dist-info/entry_points.txt", "[torch_dynamo_backends]\nchip = vendor:four_wrong\n")
    ran = project.command("run", "--op=gelu", "--mode=chip", *QUIETLY)
    assert pointed_to(ran) == ["aten.gelu"]


def test_a_backend_inherits_the_xfails_of_torchs_own_layers(project):
    chosen = ("bugs/effects/method_closure*", "optimizers/fused/operator*", "ops/nn.functional.dropout")
    ran = project.command("run", *(f"--scenario={name}" for name in chosen), "--mode=aot,vendor:plain", *QUIETLY)
    assert ran.status == 0, ran.output
    aot, backend = (
        {cell["scenario"]: cell["xfail"] for cell in ran.results["cells"] if cell["mode"] == mode}
        for mode in ("aot", "vendor:plain")
    )
    assert aot == backend and sum(map(bool, aot.values())) >= 4
    assert ran.cell("operator[SGD]", "vendor:plain")["beneath"] == {"dynamo": "pass", "aot": "error"}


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


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--op=tpok"], "unknown operator or module 'tpok'; did you mean 'topk'?"),
        (["--op=topk", "--dtype=float31"], "takes 'float31'; they take bfloat16"),
        (["--tier=full", "--op=topk"], "only in the tiers ops, ops-full, modules"),
        (["--tier=opps"], "did you mean 'ops'?"),
        (["--mode=aot", "--backend-option=a=1"], "need a backend of your own"),
        (["--mode=acme", "--backend-option=fast"], "KEY=VALUE, not 'fast'"),
        (["--op=sin", "--import=vendor", "--mode=acne"], "unknown mode 'acne'; did you mean 'acme'?"),
        (["--op=sin", "--mode=vendor:plain", "--backend-option=a=1"], "has no parameter 'options'"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(project, arguments, complaint):
    ran = project.command("run", *arguments)
    assert ran.status == 2 and complaint in ran.output and "Traceback" not in ran.output
