import pytest
from harness import result, results_file

from compile_suite.cli import main
from compile_suite.model import GraphBreak
from compile_suite.reporting.diff import changes

BREAK = GraphBreak(id="gb0001", reason="", function="f", file="f.py", line=1)
HOSTILE = "<img src=x>|`[a](b)\x1b[2J\n# title"


@pytest.mark.parametrize(
    ("old", "new", "category", "status"),
    [
        (result(), result(outcome="mismatch", ok=True, xfail={"reason": "hidden"}), "newly broken", 1),
        (result(), result(outcome="invalid"), "newly broken", 1),
        (result(outcome="crash"), result(), "fixed", 0),
        (result(outcome="error"), result(outcome="crash"), "fails differently", 0),
        (result(), result(outcome="fallback"), "compiles less", 1),
        (result(), result(escaped_ops=["aten::mm"]), "compiles less", 1),
        (result(), result(breaks=[BREAK]), "compiles less", 1),
        (result(outcome="fallback"), result(), "compiles more", 0),
        (result(breaks=[BREAK]), result(), "compiles more", 0),
        (None, result(), "added", 0),
        (result(), None, "missing", 1),
        (result(), result(outcome="skip"), "missing", 1),
        (result(), result(ok=False, torch="2.16.0"), "nothing got worse", 0),
    ],
)
def test_diff(tmp_path, capsys, old, new, category, status):
    files = [
        results_file(tmp_path / name, result("steady"), *filter(None, [cell]))
        for name, cell in (("a", old), ("b", new))
    ]
    assert main(["diff", *files]) == status
    assert capsys.readouterr().out.splitlines()[2].startswith(category)


@pytest.mark.parametrize("other", [{"device": "cuda"}, {"mode": "my:backend"}])
def test_diff_pairs_two_devices_or_two_backends(other):
    assert [change.category for change in changes([result()], [result(outcome="error", **other)])] == ["newly broken"]


def test_report_counts_fallback_apart_and_keeps_text_inert(tmp_path, capsys):
    first = results_file(tmp_path / "a.json", result("f/a"), result("f/b", outcome="fallback"))
    second = results_file(tmp_path / "b.json", result(f"f/{HOSTILE}", outcome="error", message=HOSTILE), complete=False)
    assert main(["report", first, second, "--markdown", str(tmp_path / "r.md")]) == 1
    printed, markdown = capsys.readouterr().out, (tmp_path / "r.md").read_text()
    for text in (printed, markdown):
        assert "1 pass, 1 fallback, 1 red" in text and "incomplete" in text
        assert "\x1b" not in text
    assert "<img" not in markdown and "[a](b)" not in markdown and "\n# title" not in markdown


def test_a_green_run_never_hides_a_red_one(tmp_path):
    red, green = results_file(tmp_path / "red", result(outcome="error")), results_file(tmp_path / "green", result())
    assert (main(["report", red, green]), main(["report", green, red]), main(["report", green])) == (1, 1, 0)


def test_report_refuses_to_overwrite_its_input(tmp_path, capsys):
    path = results_file(tmp_path / "r.json", result())
    assert main(["report", path, "--html", path]) == 2
    assert "it is an input of this command" in capsys.readouterr().err
