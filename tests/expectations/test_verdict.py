import pytest
from harness import result

from compile_suite.expectations.baseline_file import Records, body_of, key_of
from compile_suite.expectations.verdict import verdict
from compile_suite.expectations.xfails import Xfail
from compile_suite.model import GraphBreak
from compile_suite.sources import source_of

XFAIL = Xfail("x.toml:1", ("*",), "error", "known", "A reason.")
BREAK = GraphBreak(id="gb0001", reason="", function="f", file="f.py", line=1)


def judged(cell, *recorded, xfail=None, accepting=False):
    policy = source_of(cell).policy
    records = Records({key_of(record, policy): body_of(record, policy) for record in recorded})
    return verdict(cell, policy, records, xfail, accepting)


@pytest.mark.parametrize(
    ("cell", "recorded", "ok", "words"),
    [
        (result(), [result()], True, ""),
        (result(), [], False, "EXPECTTEST_ACCEPT=1"),
        (result("family/thing[new]"), [result("family/thing[old]")], False, "no baseline"),
        (result(graphs=2), [result()], False, "+graphs: 2"),
        (result(outcome="fallback"), [result()], False, "+outcome: fallback"),
        (result(outcome="fallback"), [result(outcome="fallback")], True, ""),
        (result(outcome="fallback", missed_ops=["aten::mm"]), [result(outcome="fallback")], False, ""),
        (result(outcome="mismatch"), [result(outcome="mismatch")], False, ""),
        (result(outcome="invalid"), [result()], False, ""),
        (result(outcome="skip"), [], True, ""),
        (result(graphs=2, torch="2.15.0"), [result(torch="2.9.1"), result(torch="2.14.1")], True, "cpu@2.14"),
        (result(graphs=2, device="npu"), [result()], True, "drift"),
        (result(outcome="fallback", device="npu"), [result()], False, "falls back"),
        (result(outcome="fallback", mode="my:backend"), [result(outcome="fallback", mode="dynamo")], True, ""),
        (result(source="replay", outcome="fallback"), [], True, ""),
        (result(source="replay", breaks=[BREAK] * 2), [result(source="replay", breaks=[BREAK])], False, "less"),
        (result(source="replay"), [result(source="replay", breaks=[BREAK])], True, "more"),
        (result(source="replay", recompiles=["f: x"], graphs=3), [result(source="replay")], True, ""),
    ],
)
def test_against_baselines(cell, recorded, ok, words):
    found = judged(cell, *recorded)
    assert found.ok is ok
    assert words in found.why


@pytest.mark.parametrize("outcome", ["mismatch", "error", "crash", "timeout", "invalid"])
def test_accepting_excuses_no_failure(outcome):
    found = judged(result(outcome=outcome), accepting=True)
    assert not found.ok and not found.recordable


def test_an_xfail_is_tied_to_its_signature():
    assert judged(result(outcome="error", message="a known one"), xfail=XFAIL).ok
    for other in (result(outcome="error", message="another"), result(outcome="crash", message="known")):
        found = judged(other, xfail=XFAIL)
        assert not found.ok and "another reason" in found.why


def test_an_unexpected_pass_fails_except_on_new_ground():
    recorded = result(outcome="error")
    for found in (judged(result(), recorded, xfail=XFAIL), judged(result(), xfail=XFAIL, accepting=True)):
        assert not found.ok and "x.toml:1" in found.why
    found = judged(result(torch="2.17.0"), recorded, xfail=XFAIL)
    assert found.ok and "unexpected pass" in found.why
