import sys

import pytest
from harness import result, results_file

from compile_suite.cli import main
from compile_suite.files.results import Shard
from compile_suite.model import GraphBreak, Kind, Outcome, Signature
from compile_suite.reporting.diff import changes

BREAK = GraphBreak(id="gb0001", reason="", function="f", file="f.py", line=1)


def fallback(**fields):
    return result(outcome="fallback", **fields)


def mismatch(kind):
    return result(outcome="mismatch", signature=Signature(outcome=Outcome.MISMATCH, kind=kind))


@pytest.mark.parametrize(
    ("old", "new", "category"),
    [
        (fallback(graphs=8), fallback(graphs=0), "compiles less"),
        (fallback(), fallback(escaped_ops=["aten::mm"]), "compiles less"),
        (fallback(), fallback(breaks=[BREAK]), "compiles less"),
        (fallback(graphs=1), fallback(graphs=1, missed_ops=["aten::mm"]), "compiles less"),
        (fallback(graphs=1), fallback(graphs=1, recompile_limit_hit=True), "compiles less"),
        (fallback(graphs=8), result(breaks=[BREAK]), "compiles less"),
        (result(escaped_ops=["aten::item"]), result(breaks=[BREAK]), "compiles less"),
        (result(escaped_ops=["aten::item"]), result(escaped_ops=["aten::mm"]), "compiles less"),
        (fallback(), result(breaks=[BREAK]), "compiles more"),
        (fallback(), fallback(graphs=2), "compiles more"),
        (result(outcome="mismatch"), result(outcome="invalid"), "missing"),
        (mismatch(Kind.STRIDE), mismatch(Kind.VALUE), "fails differently"),
        (mismatch(Kind.VALUE), mismatch(Kind.VALUE), None),
        (fallback(breaks=[BREAK]), fallback(breaks=[BREAK]), None),
    ],
)
def test_each_loss_is_found(old, new, category):
    assert [change.category for change in changes([old], [new])] == [category] * bool(category)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ({"complete": False}, {}, "OLD is incomplete"),
        ({}, {"complete": False}, "NEW is incomplete"),
        ({"shard": Shard(index=1, count=2)}, {}, "OLD is only shard 1/2"),
    ],
)
def test_a_part_of_a_run_cannot_show_that_all_is_well(tmp_path, capsys, old, new, words):
    before = results_file(tmp_path / "a", result(), **old)
    after = results_file(tmp_path / "b", result(), result("f/other", outcome="mismatch"), **new)
    assert main(["diff", before, after]) == 1
    printed = capsys.readouterr().out
    assert words in printed and "nothing got worse" not in printed


@pytest.mark.parametrize("outcome", ["skip", "invalid"])
def test_runs_that_checked_nothing_are_not_well(tmp_path, capsys, outcome):
    path = results_file(tmp_path / "a", result(outcome=outcome))
    assert main(["diff", path, path]) == 1
    assert "checked nothing" in capsys.readouterr().out


def test_one_shard_can_be_held_against_itself(tmp_path):
    path = results_file(tmp_path / "a", result(), shard=Shard(index=1, count=2))
    assert main(["diff", path, path]) == 0


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f'exec "{sys.executable}" -S "$@"', "wrote no results (exit status 1)"),  # a Python without pytest
        ("exit 0", "wrote no results (exit status 0)"),
        ("kill -9 $$", "was killed by signal 9"),
        (f'exec "{sys.executable}" "$@" -x', "stopped early"),
    ],
    ids=["crash", "silent", "killed", "early"],
)
def test_compare_diffs_only_whole_runs_of_its_own(project, script, words):
    project.write(
        "test_it.py", "from compile_suite import scenario\n@scenario\ndef a(run): 1\n@scenario\ndef b(run): 2"
    )
    for side in ("old", "new"):
        results_file(project.folder / f"compile-suite-{side}.json", result())
    python = project.write("python", f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    ran = project.command("compare", f"--old={python}", f"--new={python}", "--mode=eager", ".")
    assert ran.status == 2 and words in ran.output and "got worse" not in ran.output, ran.output
    assert not (project.folder / "compile-suite-new.json").exists()
