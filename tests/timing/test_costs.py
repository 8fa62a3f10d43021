"""What is made of a cost: the verdict, the reports and the diff."""

import json
from dataclasses import replace

import pytest
from harness import result, results_file, timed

from compile_suite.expectations.verdict import with_verdict
from compile_suite.files.results import Provenance
from compile_suite.model import Policy
from compile_suite.model.cost import Conditions

HERE = Provenance(date="2027-01-02", system="Linux x86_64", processor="one", cores=2)


@pytest.mark.parametrize(
    ("speedup", "at_least", "why"),
    [
        (1.0, None, ""),
        (0.97, None, ""),
        (0.9, None, "slower than eager"),
        (0.9, 0.8, ""),
        (1.0, 1.0, "the speed-up is not surely at least 1"),
        (1.5, 2.0, "the speed-up is below 2"),
        (2.2, 2.0, ""),
    ],
)
def test_the_verdict(speedup, at_least, why):
    cell = with_verdict(timed(speedup, at_least=at_least), Policy.MUST_PAY)
    assert (cell.ok, cell.verdict) == (not why, why)


def test_speed_excuses_nothing_and_nothing_untimed_is_green():
    assert not with_verdict(result(), Policy.MUST_PAY).ok
    assert not with_verdict(result(outcome="fallback", cost=timed(3).cost), Policy.MUST_PAY).ok


def diff(project, old, new, machine=HERE):
    files = [
        results_file(project.folder / "old.json", old, provenance=HERE),
        results_file(project.folder / "new.json", new, provenance=machine),
    ]
    return project.command("diff", *files)


@pytest.mark.parametrize(
    ("new", "status", "words"),
    [
        (timed(1.95, compile_seconds=13, peak_bytes=104_000_000), 0, "nothing got worse"),
        (timed(1.5), 1, "costs more: 1 cell\n  model.py:build (inductor)\n      speed-up: 2.00 (1.90 to 2.10) -> 1.50"),
        (timed(3), 0, "costs less: 1 cell"),
        (timed(2, compile_seconds=30), 1, "compiling, cold: 10.0 s -> 30.0 s"),
        (timed(2, warm_compile_seconds=8), 1, "compiling, warm: 2.0 s -> 8.0 s"),
        (timed(2, peak_bytes=300_000_000), 1, "peak memory: 100 MB -> 300 MB"),
        (timed(1, eager_seconds=0.005), 0, "nothing got worse"),  # only eager has changed
        (timed(2, eager_seconds=0.02, compile_seconds=20), 0, "changed as eager did: 1 cell"),
        (timed(1, conditions=Conditions(threads=8, backward=True)), 1, "timings not compared: 1 cell"),
        (timed(2, speedup_low=0.5), 1, "the new interval is too wide to tell"),
        (result("model.py:build", "inductor"), 1, "only OLD was timed"),
        (timed(1, waited=0.5), 1, "only NEW ran on a busy machine"),
    ],
)
def test_diff(project, new, status, words):
    ran = diff(project, timed(2), new)
    assert ran.status == status and words in ran.output
    assert ("costs more" in ran.output) == ("1 cell got worse" in ran.output)


def test_diff_compares_no_timings_of_two_machines(project):
    ran = diff(project, timed(2), timed(1), replace(HERE, processor="another"))
    assert ran.status == 1 and "another machine" in ran.output and "speed-up" not in ran.output
    assert "cannot show whether anything got worse" in ran.output


def test_reports_have_the_figures_and_baselines_do_not(project):
    file = results_file(project.folder / "bench.json", timed(2))
    ran = project.command("report", file, "--markdown=summary.md")
    for text in (ran.output, (project.folder / "summary.md").read_text()):
        assert "2.00 (1.90 to 2.10)" in text and "2,000 calls, 400 if warm" in text
    assert project.command("accept", file).status == 2 and not (project.folder / "baselines").exists()


def test_a_cost_that_was_edited_is_refused(project):
    file = project.folder / "bench.json"
    results_file(file, timed(2))
    document = json.loads(file.read_text())
    document["cells"][0]["cost"]["speedup_low"] = 0
    file.write_text(json.dumps(document))
    ran = project.command("report", file)
    assert ran.status == 2 and "must be positive numbers" in ran.output
