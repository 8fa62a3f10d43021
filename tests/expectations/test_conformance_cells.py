import itertools
import random
from dataclasses import replace

import pytest
from harness import result

from compile_suite.expectations.judge import Judge
from compile_suite.expectations.suggestions import suggested_entry
from compile_suite.expectations.unreviewed import update_unreviewed
from compile_suite.model import Policy, patterns
from compile_suite.reporting.diff import changes


def cell(name="ops/thing[float32]", *failing, **fields):
    """Each failing sample is its name and its message."""
    failures = [
        result(name, outcome="error", sample_name=sample, message=f"{sample}: {text}", **fields)
        for sample, text in failing
    ]
    outcome = fields.pop("outcome", "error" if failures else "pass")
    return result(name, outcome=outcome, source="conformance", failures=failures, **fields)


def judged(folder, found, accepting=False):
    judge = Judge(folder, accepting)
    judge.judge(found, Policy.GAPS)
    judge.write_baselines()
    return found


def listing(folder, *entries):
    (folder / "xfails").mkdir(exist_ok=True)
    form = '[[xfail]]\nscenarios = ["ops*/thing[*"]\nsamples = ["{}"]\nmodes = ["aot"]\noutcome = "error"\nmatch = "{}"\nreason = "Known."\n'  # fmt: skip  # noqa: E501
    (folder / "xfails" / "x.toml").write_text("".join(form.format(*entry) for entry in entries))


def test_a_clean_pass_needs_no_record_and_writes_none(tmp_path):
    assert judged(tmp_path, cell()).ok and judged(tmp_path, cell(), accepting=True).ok
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("gap", [{"escaped_ops": ["aten::thing"]}, {"outcome": "fallback"}, {"outcome": "skip"}])
def test_a_gap_is_red_until_it_is_recorded(tmp_path, gap):
    assert "no baseline records" in judged(tmp_path, cell(**gap)).verdict
    judged(tmp_path, cell(**gap), accepting=True)
    assert [path.name for path in tmp_path.iterdir()] == ["conformance.expect"]
    for elsewhere in ({}, {"mode": "acme"}, {"torch": "2.16.0"}, {"name": "ops-full/thing[int8]"}):
        assert judged(tmp_path, cell(**elsewhere, **gap)).ok
    assert not judged(tmp_path, cell("ops/other[float32]", **gap)).ok
    assert not judged(tmp_path, cell(escaped_ops=["aten::more"])).ok


def test_a_gap_that_has_closed_may_not_open_again(tmp_path):
    judged(tmp_path, cell(outcome="fallback"), accepting=True)
    assert "keep the gain" in judged(tmp_path, cell()).verdict
    judged(tmp_path, cell(torch="2.16.0"), accepting=True)
    assert not judged(tmp_path, cell(torch="2.16.0", outcome="fallback")).ok
    assert judged(tmp_path, cell(outcome="fallback")).ok


@pytest.mark.parametrize(
    ("failing", "ok", "words"),
    [
        ([("f(1)", "one"), ("f(2)", "two")], True, "Known."),
        ([("f(1)", "one"), ("f(2)", "two"), ("f(3)", "one")], False, "but not that of f(3)"),
        ([("f(1)", "two")], False, "another reason"),
        ([("f(1)", "one")], False, "unexpected pass"),
        ([], False, "unexpected pass"),
    ],
)
def test_each_failing_sample_needs_an_entry_and_each_entry_a_sample(tmp_path, failing, ok, words):
    listing(tmp_path, ("f(1)", "one"), ("*2*", "two"))
    found = judged(tmp_path, cell("ops/thing[float32]", *failing))
    assert found.ok is ok and words in found.verdict


def test_a_backend_inherits_an_entry_only_with_the_failure(tmp_path):
    listing(tmp_path, ("f(1)", "aot raises"))
    failing = ("ops/thing[float32]", ("f(1)", "acme raises"))
    assert judged(tmp_path, cell(*failing, mode="acme", inherits={"mode": "aot", "message": "aot raises"})).ok
    assert not judged(tmp_path, cell(*failing, mode="acme", inherits={"mode": "aot", "message": "news"})).ok
    assert not judged(tmp_path, cell(*failing, mode="acme")).ok
    assert judged(tmp_path, cell(mode="acme")).ok


def test_the_suggested_entries_explain_the_cell(tmp_path):
    found = judged(tmp_path, cell("ops/thing[float32]", ("f([1])", "one"), ("f([2])", "one"), ("f(3)", "two (2)")))
    (tmp_path / "xfails").mkdir()
    (tmp_path / "xfails" / "x.toml").write_text(text := suggested_entry(found))
    assert text.count("[[xfail]]") == 2 and judged(tmp_path, found).ok


def test_the_unreviewed_list_keeps_what_did_not_run_and_leaves_reviewed_failures_out(tmp_path):
    listing(tmp_path, ("f(1)", "one"))
    cells = [cell(f"ops/{name}[float32]", ("f(1)", "one")) for name in ("thing", 'a"b', "c", "d")]
    assert update_unreviewed(tmp_path, cells, adds=True).added == 3
    assert (tmp_path / "xfails" / "unreviewed.toml").read_text().count("[[xfail]]") == 1
    assert all(judged(tmp_path, found).ok for found in cells)
    change = update_unreviewed(tmp_path, [cell("ops/c[float32]"), cell("ops/d[float32]", mode="acme")], adds=False)
    assert (change.removed, change.listed) == (1, 2)
    assert [judged(tmp_path, replace(found)).ok for found in cells] == [True, True, False, True]


def test_a_diff_sees_one_more_failing_sample_in_a_cell_that_failed_before():
    old, new = cell("ops/f[a]", ("f(1)", "one")), cell("ops/f[a]", ("f(1)", "one"), ("f(2)", "two"))
    assert [(it.category, it.detail) for it in changes([old], [new])] == [("newly broken", "error -> error: f(2): two")]
    assert not changes([new], [old])


def test_the_index_of_patterns_misses_nothing():
    chance = random.Random(0)
    texts = ["".join(chance.choices("ab/[*?", [4, 4, 1, 1, 2, 1], k=chance.randint(1, 5))) for _ in range(150)]
    index = patterns.PatternIndex()
    for text in texts:
        index.add(text, text)
    for name in (text.replace("*", "ab").replace("?", "a") for text in texts):
        assert {text for text in texts if patterns.matches(text, name)} <= {*index.may_match(name)}
    near = {text: {*index.may_overlap(text)} for text in texts}
    overlapping = [pair for pair in itertools.combinations(texts, 2) if patterns.overlap(*pair)]
    assert overlapping and all(one in near[other] or other in near[one] for one, other in overlapping)


def test_the_unreviewed_list_names_the_samples_unless_all_fail(tmp_path):
    some = cell("ops/f[float32]", ("f(1)", "one"), ("f(2)", "one"), samples=3)
    update_unreviewed(tmp_path, [some], adds=True)
    assert judged(tmp_path, replace(some)).ok
    more = cell("ops/f[float32]", ("f(1)", "one"), ("f(2)", "one"), ("f(3)", "one"), samples=3)
    assert "but not that of f(3)" in judged(tmp_path, more).verdict


def test_a_diff_sees_an_operator_that_is_handed_back(tmp_path):
    own, handed = cell(), cell(delegated_to=["eager"], delegated_ops=["aten::thing"])
    assert [(it.category, it.detail) for it in changes([own], [handed])] == [
        ("compiles less", "now delegated to eager: aten.thing")
    ]
    assert [it.category for it in changes([handed], [own])] == ["compiles more"]
