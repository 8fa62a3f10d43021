"""What a vendor may publish: nothing wrong is green, and nothing is credited that the backend did not run."""

import csv
import json
import re
from dataclasses import replace

import pytest
import torch
from harness import result, results_file

from compile_suite.model import delegation
from compile_suite.reporting.terminal import red_cells

QUIETLY = ("-q", "--tb=no", "--show-capture=no")


def test_a_sample_that_is_wrong_only_in_company_is_red_and_has_a_script(project):
    ran = project.command("run", "--op=argmax", "--mode=vendor:partitioning", *QUIETLY)
    assert ran.status == 1 and "points to: aten.argmax\n" in ran.output
    failures = ran.results["cells"][0]["failures"]
    assert len(failures) > 4 and all(len(failure["origin"]["beside"]) == 1 for failure in failures)
    assert all({it["path"] for it in failure["differences"]} == {"out[0]"} for failure in failures)
    project.command("report", "out.json", "--markdown=out.md")
    markdown = (project.folder / "out.md").read_text()
    assert markdown.startswith("## compile-suite: red") and "only in one graph with" in markdown
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output


def test_an_error_that_needs_several_samples_is_cut_down_to_them(project):
    ran = project.command("run", "--op=argmax", "--mode=vendor:out_of_registers", *QUIETLY)
    failures = ran.results["cells"][0]["failures"]
    assert ran.status == 1 and failures
    assert all("out of registers" in it["message"] and len(it["origin"]["beside"]) == 2 for it in failures)


def test_an_xfail_for_gradients_hides_no_wrong_value(project):
    def run(*flags, **variables):
        return project.command("run", "--op=mm", "--mode=vendor:serving", *flags, *QUIETLY, **variables)

    first = run()
    assert first.status == 1 and "points to: aten.mm\n" in first.output
    assert first.results["cells"][0]["forward_ops"] == ["aten.mm.default"]  # and nothing of eager's backward
    assert project.command("xfail", "out.json").status == 0
    assert run().status == 0
    wrong = run(WRONG="1")
    assert wrong.status == 1 and "value at call 1, out: " in wrong.results["cells"][0]["verdict"]


def test_a_backend_without_gradients_needs_no_xfail_forward_only(project):
    flags = ("--tier=ops,modules", "--op=mm,transpose,nn.Linear", "--mode=vendor:serving", "--forward-only", *QUIETLY)
    ran = project.command("run", *flags)
    assert ran.status == 0 and len(ran.results["cells"]) == 3, ran.output
    assert all(cell["samples"] and not cell["backwards"] for cell in ran.results["cells"])
    assert not any(cell["ok"] for cell in project.command("run", *flags, WRONG="1").results["cells"])


def test_replay_is_forward_only_too(project):
    project.write("pkg.py", "def doubled(x):\n    return x * 2\n")
    project.write("test_it.py", "import pkg, torch\ndef test_it(): pkg.doubled(torch.ones(3, requires_grad=True))")
    flags = ("--compile-replay=pkg", "--compile-mode=vendor:serving")
    assert project.pytest(*flags).status == 1
    ran = project.pytest(*flags, "--compile-forward-only")
    assert ran.status == 0 and ran.cell("pkg.doubled", "vendor:serving")["calls"], ran.output
    assert project.pytest(*flags, "--compile-forward-only", WRONG="1").status == 1


def test_a_backend_that_hands_everything_back_is_green_and_gets_no_credit(project):
    modes = "--mode=vendor:to_eager,vendor:to_inductor"
    ran = project.command("run", "--op=lgamma,permute", modes, *QUIETLY)
    assert ran.status == 0 and re.search(r"ops +2 delegated +2 delegated", ran.output), ran.output
    assert "agreed" not in ran.output and "to eager: aten.lgamma" in ran.output
    assert ran.cell("lgamma[float32]", "vendor:to_inductor")["delegated_to"] == ["Inductor"]
    assert ran.cell("lgamma[float32]", "vendor:to_eager")["forward_ops"] == ["aten.lgamma.default"]
    project.command("report", "out.json", "--markdown=out.md")
    assert "| lgamma | delegated |" in (project.folder / "out.md").read_text()


def test_check_says_that_a_backend_handed_work_back(project):
    project.write("it.py", "import torch\ndef build(): return torch.sin, (torch.ones(2),)")
    ran = project.command("check", "it.py:build", "--mode=vendor:chip,vendor:to_eager")
    assert ran.status == 0 and "delegated: to eager: aten.sin" in ran.output
    assert [cell["delegated_to"] for cell in ran.results["cells"]] == [[], ["eager"]]


def test_a_backward_that_is_left_to_eager_counts_as_delegated(project):
    ran = project.command("run", "--op=sin,neg", "--mode=vendor:chip", *QUIETLY)
    assert [cell["delegated_ops"] for cell in ran.results["cells"]] == [[], ["aten::cos", "aten::mul"]], ran.output
    assert "(1 agreed, 3 delegated" in ran.output


@pytest.fixture(scope="module")
def chip(shared_project):
    chosen = ("--op=sin,floor,ceil,cos,tan,bitwise_not", "--dtype=float32", "--mode=vendor:chip", "--forward-only")
    return shared_project.command("run", *chosen, *QUIETLY)


def test_the_support_table_has_each_state_in_each_form(chip, shared_project):
    states = {"bitwise_not": "not tried", "ceil": "refused", "cos": "delegated", "floor": "wrong", "sin": "right"}
    states["tan"] = "delegated"  # as the backend declares
    assert "1 right, 1 wrong, 1 refused, 2 delegated, 1 not tried" in chip.output
    report = ("report", "out.json", "--csv=a.csv", "--markdown=a.md", "--html=a.html")
    assert [shared_project.command(*report).status for _ in range(2)] == [1, 1]  # it replaces its own files
    table, markdown, page = ((shared_project.folder / f"a.{kind}").read_text() for kind in ("csv", "md", "html"))
    rows = {row["operator"]: row for row in csv.DictReader(table.splitlines())}
    assert {name: row["state"] for name, row in rows.items()} == states
    assert "not on this chip" in rows["ceil"]["detail"] and "aten.tan" in rows["tan"]["detail"]
    assert all(f"| {name} | {state} |".replace("_", "\\_") in markdown for name, state in states.items())
    (shown,) = json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["support"]
    assert {name: entries[0][0] for name, entries in shown["rows"]} == states


def test_a_named_operator_that_lacks_the_dtype_gets_a_line(chip):
    assert "ops/bitwise_not[float32]: not checked, since eager's bitwise_not does not take float32" in chip.output


def test_the_table_replaces_no_other_file_and_needs_operators(chip, shared_project):
    mine = shared_project.write("mine.csv", "a,b\n")
    assert shared_project.command("report", "out.json", "--csv=mine.csv").status == 2 and mine.read_text() == "a,b\n"
    refused = shared_project.command("report", results_file(shared_project.folder / "r.json", result()), "--csv=b.csv")
    assert refused.status == 2 and "needs results of the tiers" in refused.output


def test_a_flag_that_another_option_cancels_is_still_seen_to_be_ignored(project):
    ran = project.command("run", "--op=avg_pool2d", "--mode=vendor:counts_the_padding", "--forward-only", *QUIETLY)
    assert ran.status == 1 and "points to: aten.avg_pool2d\n" in ran.output


@pytest.mark.parametrize(
    ("operator", "dtype", "sample"), [("neg", "int64", "wide values"), ("argmax", "float32", "ties for the")]
)
def test_narrow_integers_and_the_wrong_one_of_equals_are_red(project, operator, dtype, sample):
    ran = project.command("run", f"--op={operator}", f"--dtype={dtype}", "--mode=vendor:subtle", *QUIETLY)
    failures = ran.results["cells"][0]["failures"]
    assert ran.status == 1 and failures and all(sample in it["sample_name"] for it in failures), ran.output


def test_an_operator_that_is_decomposed_into_views_for_eager_gets_no_credit(project):
    ran = project.command("run", "--op=pixel_shuffle", "--mode=vendor:decomposing", *QUIETLY)
    assert ran.status == 0 and "1 delegated" in ran.output and "agreed" not in ran.output, ran.output


def test_the_summary_keeps_backends_and_kinds_of_failure_apart():
    def red(scenario, mode, outcome):
        failure = result(scenario, mode=mode, outcome=outcome, ok=False, forward_ops=["aten.div.Tensor"])
        return replace(failure, failures=[failure])

    cells = [
        red("ops/div[a]", "a:one", "error"),
        red("ops/div[b]", "a:one", "crash"),
        red("ops/div[a]", "b:two", "error"),
    ]
    heads = [line for line in red_cells(cells) if line.startswith("RED")]
    assert [line.rpartition(" ")[2] for line in heads] == ["a:one", "b:two", "a:one"]


def test_declared_operators_have_plain_names(monkeypatch):
    monkeypatch.setattr(delegation, "DECLARED", [names := set()])
    node = torch.fx.Graph().call_function(torch.floor)
    delegation.delegated(node, torch.ops.aten.sin.default, "cos")
    assert names == {"floor", "aten.sin.default", "cos"}
    with pytest.raises(TypeError, match="one operator an argument"):
        delegation.delegated([node])


@pytest.mark.parametrize(
    "command", [["run", "--op=flor"], ["run", "--mode=vendor:typo"], ["check", "it.py:build", "--mode=vendor:typo"]]
)
def test_a_typo_costs_earlier_results_no_cell(project, command):
    project.write("it.py", "import torch\ndef build(): return torch.sin, (torch.ones(2),)")
    results_file(path := project.folder / "kept.json", result())
    ran = project.command(*command, "--json=kept.json")
    kept = json.loads(path.read_text())
    assert (ran.status, len(kept["cells"]), kept["complete"]) == (2, 1, False), ran.output


@pytest.mark.parametrize("command", [["report"], ["shrink"], ["xfail"], ["accept"], ["repro", "--out=repro"]])
def test_no_command_is_green_on_incomplete_results(project, command):
    for complete in (True, False):
        ran = project.command(*command, results_file(project.folder / "r.json", result(), complete=complete))
        assert (ran.status, "r.json is incomplete" in ran.output) == (int(not complete), not complete), ran.output
