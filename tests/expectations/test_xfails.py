import random

import pytest
from harness import result

from compile_suite.expectations.judge import explanation
from compile_suite.expectations.lint import stale_entries
from compile_suite.expectations.suggestions import suggested_entry
from compile_suite.expectations.unreviewed import update_unreviewed
from compile_suite.expectations.xfails import XfailList, read_xfails
from compile_suite.model import Difference, Kind, Refusal
from compile_suite.model.comparison import Comparison
from compile_suite.model.result import Sample
from compile_suite.reporting.diff import changes

ENTRY = """\
[[xfail]]
scenarios = ["family/thing*"]
modes = ["aot"]
torch = ">=2.9,<2.16"
outcome = "error"
match = "Cannot access"
reason = "Größe."
"""


def read(folder, content):
    (folder / "xfails").mkdir(exist_ok=True)
    (folder / "xfails" / "x.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_xfails(folder)


@pytest.mark.parametrize("saved", [ENTRY.replace("\n", "\r\n"), "\ufeff" + ENTRY, ENTRY.replace("\n", "  \n")])
def test_files_saved_by_people_read_as_the_clean_one(tmp_path, saved):
    assert read(tmp_path, saved) == read(tmp_path, ENTRY)
    assert read(tmp_path, saved)[0].reason == "Größe."


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("modes", "mode", ":3: unknown key 'mode'; did you mean 'modes'"),
        ('"aot"', '"oat"', ":3: modes: unknown mode 'oat'"),
        ('["aot"]', '"aot"', ":3: modes: expected a list"),
        (">=2.9,", "2.9,", ":4: torch"),
        ('"error"', '"pass"', ":5: outcome: unknown outcome"),
        ('"error"', '"error or crush"', ":5: outcome: unknown outcome 'crush'"),
        ("Cannot access", "(", ":6: match"),
        ("outcome", "=======\noutcome", ":5: unresolved merge conflict"),
        ('match = "Cannot access"\n', "", ":1: this entry needs 'match'"),
        ('"error"', "error", ":5: not valid TOML"),
        ("[[xfail]]", "[[xfails]]", ":1: expected"),
    ],
)
def test_mistakes_name_the_file_and_line(tmp_path, old, new, complaint):
    with pytest.raises(Refusal, match=rf"x\.toml{complaint}"):
        read(tmp_path, ENTRY.replace(old, new))


def test_latin_1_is_refused_with_its_line(tmp_path):
    with pytest.raises(Refusal, match=":7: this is not UTF-8"):
        read(tmp_path, ENTRY.encode("latin-1"))


@pytest.mark.parametrize(
    ("old", "new", "overlaps"),
    [
        ("family/thing*", "*/thing[x]", True),
        (">=2.9,<2.16", ">2.15.3", True),
        ('modes = ["aot"]\n', "", True),
        (">=2.9,<2.16", ">=2.16", False),
        ("aot", "inductor", False),
        ("thing*", "other*", False),
    ],
)
def test_overlapping_entries_are_refused(tmp_path, old, new, overlaps):
    text = ENTRY + ENTRY.replace(old, new)
    if overlaps:
        with pytest.raises(Refusal, match=r"x\.toml:8: .*overlaps.*x\.toml:1"):
            read(tmp_path, text)
    else:
        assert len(read(tmp_path, text)) == 2


@pytest.mark.parametrize(("torch", "covered"), [("2.9.0", True), ("2.15.0a0+git1", True), ("2.16.0.dev2026", False)])
def test_a_nightly_counts_as_its_release(tmp_path, torch, covered):
    assert read(tmp_path, ENTRY)[0].covers(result(torch=torch)) is covered


def test_the_suggested_entry_covers_its_cell_and_no_other_failure(tmp_path):
    detail = "3 of 4 elements, worst at [0]: eager 1, aot 2"
    difference = Difference(kind=Kind.VALUE, where="call 1", path="out['é'][0]", detail=detail, elements=3)
    message = str(difference)
    cell = result('f/g[a"b]', outcome="mismatch", message=message, differences=[difference])
    (entry,) = read(tmp_path, suggested_entry(cell))
    assert entry.covers(cell) and entry.explains(cell)
    assert entry.explains(result(outcome="mismatch", message=message.replace("3 of", "2 of")))
    assert not entry.explains(result(outcome="mismatch", message="dtype at call 1, out"))


def test_lint_finds_what_is_gone(tmp_path):
    read(tmp_path, ENTRY)
    (tmp_path / "gone.expect").write_text("")
    (tmp_path / "kept.expect").write_text("variant: a\n[aot] cpu@2.13\nvariant: b\n[aot] cpu@2.13\n")
    stale = list(stale_entries(tmp_path, ["kept[a]"], "2.13.0", lambda name: False))
    assert [line.removeprefix(f"{tmp_path}/") for line in stale] == [
        "gone.expect:1: no scenario has this baseline",
        "kept.expect:4: the variant [b] is gone",
        "xfails/x.toml:1: no scenario matches 'family/thing*'",
    ]


@pytest.mark.parametrize(
    ("scope", "cell", "covered"),
    [
        ('devices = ["cuda"]', {"device": "cuda:1"}, True),
        ('devices = ["cuda:0"]', {"device": "cuda:0"}, True),
        ('devices = ["cuda:0"]', {"device": "cuda"}, True),
        ('devices = ["cuda:0"]', {"device": "cuda:1"}, False),
        ('devices = ["cuda:1"]', {"device": "cuda"}, False),
        ('torch = "==2.13.0+cpu"', {"torch": "2.13.0+cpu"}, True),
        ('torch = "==2.13.0+cpu"', {"torch": "2.13.0+cu130"}, False),
        ('torch = "==2.13.0+cpu"', {"torch": "unknown"}, False),
        ('torch = ">=2.13,!=2.13.0+cpu"', {"torch": "2.13.0+cpu"}, False),
        ('torch = "==2.16.0.dev20260101"', {"torch": "2.16.0.dev20260101+cpu"}, True),
        ('torch = "==2.16.0.dev20260101"', {"torch": "2.16.0.dev20260102+cpu"}, False),
        ('torch = "==2.15.0a0+git1"', {"torch": "2.15.0a0+git1"}, True),
    ],
)
def test_a_scope_may_name_a_device_or_a_build_as_reports_print_it(tmp_path, scope, cell, covered):
    (entry,) = read(tmp_path, ENTRY.replace('torch = ">=2.9,<2.16"', scope))
    assert entry.covers(result(**cell)) is covered


@pytest.mark.parametrize(
    ("scopes", "overlaps"),
    [
        (('devices = ["cuda"]', 'devices = ["cuda:1"]'), True),
        (('devices = ["cuda:0"]', 'devices = ["cuda:1"]'), False),
        (('torch = "==2.13.0+cpu"', 'torch = ">=2.9"'), True),
        (('torch = "==2.13.0+cpu"', ""), True),
        (('torch = "==2.13.0+cpu"', 'torch = "==2.13.0+cu130"'), False),
    ],
)
def test_devices_and_builds_overlap_where_they_share_a_cell(tmp_path, scopes, overlaps):
    (first,), (second,) = (read(tmp_path, ENTRY.replace('torch = ">=2.9,<2.16"', scope)) for scope in scopes)
    assert first.overlaps(second) is second.overlaps(first) is overlaps


def test_what_xfail_lists_is_that_cell_and_no_other(tmp_path):
    rng = random.Random(0)
    alphabet = ["*", "?", "+", "[", "]", "\\", '"', "'", "\n", "\t", "\x7f", "\x1b", "\0", "é", "\u2028", " ", "a", "#"]

    def text(*more):
        return "".join(rng.choices([*alphabet, *more], k=rng.randrange(1, 5)))

    names = {f"family/binary[{text()}]" for _ in range(300)} | {"family/binary[*]", "family/binary[+]"}
    cells = [result(name, outcome="error", message=text("\udce9")) for name in sorted(names)]
    failing, passing = cells[::2], cells[1::2]
    update_unreviewed(tmp_path, failing, adds=True)
    listed = XfailList(read_xfails(tmp_path))
    assert all(explanation(cell, listed) for cell in failing) and not any(map(listed.covering, passing))
    assert update_unreviewed(tmp_path, failing, adds=True).added == 0


def test_an_entry_for_a_replayed_call_outlives_its_number(tmp_path):
    def failing(call, path, **fields):
        return result(outcome="mismatch", message=f"dtype at call {call}, {path}: float32 against float64", **fields)

    (replayed,) = read(tmp_path, suggested_entry(failing(7, "out", sample=Sample(seen=6, checked=2))))
    assert replayed.explains(failing(12, "out")) and not replayed.explains(failing(7, "args[0]"))
    (scenario,) = read(tmp_path, suggested_entry(failing(7, "out")))
    assert not scenario.explains(failing(12, "out"))


def differing(*kinds, **fields):
    found = [Difference(kind=Kind(kind), where="call 1", path="out", detail="it differs") for kind in kinds]
    return result(outcome="mismatch", message=str(found[0]), differences=found, **fields)


@pytest.mark.parametrize(
    ("lines", "kinds", "is_excused"),
    [
        ('match = "^requires_grad"', ["requires_grad"], True),
        ('match = "^requires_grad"', ["requires_grad", "value"], False),
        ('match = "^(requires_grad|attached) at"', ["requires_grad", "attached"], True),
        ('match = "^requires_grad"\nkinds = ["requires_grad", "value"]', ["requires_grad", "value"], True),
        ('match = "^requires_grad"\nkinds = ["requires_grad", "value"]', ["requires_grad"], True),
        ('match = "^requires_grad"\nkinds = ["requires_grad", "value"]', ["requires_grad", "dtype"], False),
    ],
)
def test_an_entry_excuses_only_the_kinds_that_it_names(tmp_path, lines, kinds, is_excused):
    entries = read(tmp_path, ENTRY.replace('"error"', '"mismatch"').replace('match = "Cannot access"', lines))
    assert bool(explanation(differing(*kinds), XfailList(entries))) is is_excused


def test_an_entry_may_name_several_outcomes(tmp_path):
    (entry,) = read(tmp_path, ENTRY.replace('"error"', '"error or crash"'))
    explained = [entry.explains(result(outcome=it, message="Cannot access")) for it in ("error", "crash", "timeout")]
    assert explained == [True, True, False]


def test_an_unknown_kind_is_refused(tmp_path):
    with pytest.raises(Refusal, match="unknown kind 'valeu'; did you mean 'value'"):
        read(tmp_path, ENTRY + 'kinds = ["valeu"]\n')


def test_a_long_list_of_differences_loses_no_kind():
    comparison = Comparison(differing(*["requires_grad"] * 30, "value", "value").differences)
    comparison.shorten()
    assert [str(it.kind) for it in comparison.differences[19:]] == ["requires_grad", "value"]


def test_a_diff_calls_a_further_kind_broken():
    old, new = differing("requires_grad"), differing("requires_grad", "value")
    assert [it.category for it in changes([old], [new])] == ["newly broken"] and not changes([new], [old])


@pytest.mark.parametrize(("error", "is_excused"), [("AssertionError", True), ("RuntimeError", False)])
def test_a_scenario_s_own_assertion_is_no_further_kind(tmp_path, error, is_excused):
    failure = differing("value", "error")
    failure.differences[1].error_type = error
    entries = read(tmp_path, ENTRY.replace('"error"', '"mismatch"').replace("Cannot access", "^value"))
    assert bool(explanation(failure, XfailList(entries))) is is_excused
