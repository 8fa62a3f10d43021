import multiprocessing
import time

import pytest
from harness import result

from compile_suite.expectations.baseline_file import format_baseline, read_baseline
from compile_suite.expectations.baselines import Baselines, accepting
from compile_suite.expectations.judge import Judge
from compile_suite.model import GraphBreak, Policy, Refusal
from compile_suite.reporting.terminal import summary

CLEAN = """\
format: 1

variant: größe

[dynamo] cpu@2.9 cpu@2.13
  outcome: pass
  graphs: 1
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", " \t\n").encode(),
        CLEAN.replace("  ", "\t").rstrip().encode(),
        f"# über 注意\n{CLEAN}".encode(),
    ],
    ids=["crlf", "bom", "trailing", "tabs", "comment"],
)
def test_files_saved_by_people_read_as_the_clean_one(tmp_path, saved):
    (tmp_path / "clean").write_text(CLEAN, "utf-8")
    (tmp_path / "saved").write_bytes(saved)
    assert read_baseline(tmp_path / "saved").records == read_baseline(tmp_path / "clean").records
    assert format_baseline(read_baseline(tmp_path / "clean")) == CLEAN


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("  graphs", "<<<<<<< HEAD\n  graphs", ":7: unresolved merge conflict"),
        ("graphs", "grahps", ":7: unknown key 'grahps'; did you mean 'graphs'"),
        ("dynamo", "dinamo", ":5: unknown mode 'dinamo'"),
        ("cpu@2.9", "cpu@2.13", ":5: .* recorded twice"),
        ("cpu@2.9", "cpu", ":5: 'cpu' is not an environment"),
        ("pass", "past", ":6: unknown outcome"),
        ("format: 1", "format: 2", ":1: this file has format 2"),
    ],
)
def test_mistakes_name_the_file_and_line(tmp_path, old, new, complaint):
    (tmp_path / "b.expect").write_text(CLEAN.replace(old, new), "utf-8")
    with pytest.raises(Refusal, match=rf"b\.expect{complaint}"):
        read_baseline(tmp_path / "b.expect")


@pytest.mark.parametrize(("value", "on"), [("1", True), ("0", False), ("", False)])
def test_accept_switch(monkeypatch, value, on):
    monkeypatch.setenv("EXPECTTEST_ACCEPT", value)
    assert accepting() is on


def test_accepting_moves_only_the_cells_that_ran(tmp_path):
    path = tmp_path / "f.expect"
    path.write_text(f"# kept\n{CLEAN}", "utf-8")
    assert Baselines(tmp_path).accept([result("f[größe]", "dynamo")]) == []
    Baselines(tmp_path).accept([result("f[größe]", "dynamo", graphs=2)])
    moved = "\n[dynamo] cpu@2.13\n  outcome: pass\n  graphs: 2\n"
    assert path.read_text("utf-8") == "# kept\n" + CLEAN.replace(" cpu@2.13", "") + moved


@pytest.mark.parametrize("name", ["../../out", "/tmp/out", "a/../../out[..]", "a\0", "f[x\n[aot] cpu@1.1]"])
def test_a_name_cannot_steer_a_write(tmp_path, name):
    folder = tmp_path / "deep" / "baselines"
    (written,) = Baselines(folder).accept([result(name)])
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [written]
    assert written.resolve().is_relative_to(folder)
    assert len(read_baseline(written).records) == 1


def test_nothing_is_written_into_an_installed_package(tmp_path):
    with pytest.raises(Refusal, match="installed package"):
        Baselines(tmp_path / "site-packages" / "baselines").accept([result()])


def accept_many(folder, mode, rounds):
    for number in range(rounds):
        Baselines(folder).accept([result(f"f[{number % 40}]", mode, graphs=number + 1)])


def test_writers_at_once_lose_nothing(tmp_path):
    context = multiprocessing.get_context("fork")
    writers = [context.Process(target=accept_many, args=(tmp_path, mode, 40)) for mode in ("dynamo", "aot", "inductor")]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert len(read_baseline(tmp_path / "f.expect").records) == 120


def test_a_killed_writer_leaves_whole_files(tmp_path):
    accept_many(tmp_path, "aot", 40)
    for attempt in range(15):
        writer = multiprocessing.get_context("fork").Process(target=accept_many, args=(tmp_path, "aot", 10**9))
        writer.start()
        time.sleep(0.05 + attempt / 300)
        writer.kill()
        writer.join()
        records = read_baseline(tmp_path / "f.expect").records
        assert [len(body) for body in records.values()] == [2] * 40
    accept_many(tmp_path, "dynamo", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["f.expect"]


@pytest.mark.parametrize(("stored", "met"), [("gb0088", "gb0089"), ("gb0089", "gb0089"), ("gb0089", "gb0088")])
def test_a_break_that_python_3_10_numbers_otherwise_is_no_drift(tmp_path, stored, met):
    (tmp_path / "it.expect").write_text(f"[aot] cpu@2.13\n  outcome: pass\n  graphs: 1\n  break: {stored} in f\n")
    cell = result("it", breaks=[GraphBreak(id=met, reason="", function="f", file="", line=1, package="")])
    Judge(tmp_path, accepting=False).judge(cell, Policy.BASELINE)
    assert cell.ok, cell.verdict


def test_a_summary_says_where_no_record_holds_a_green(tmp_path):
    accepting = Judge(tmp_path, accepting=True)
    accepting.judge(result(), Policy.BASELINE)
    accepting.write_baselines()
    cells = [result(), result(device="cuda"), result(torch="2.16.0")]
    for cell in cells:
        Judge(tmp_path, accepting=False).judge(cell, Policy.BASELINE)
    assert [(cell.ok, cell.unrecorded) for cell in cells] == [(True, False), (True, True), (True, True)]
    assert "cuda@2.13 has no records for 1 green cell" in summary(cells) and "no records" not in summary(cells[:1])
