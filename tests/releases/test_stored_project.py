"""A user's project, with the files that release 583a9b0 wrote for it. Never edit that folder: it guards two promises.

Programs written against a release keep working, and what they stored opens whole.
"""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest
from harness import Project

STORED = Path(__file__).with_name("583a9b0")
WRITTEN_IN = "/project"
RESULTS = ("scenarios.json", "replay.json", "check.json")
RECORDED = metadata.version("torch").startswith("2.13.")


@pytest.fixture
def stored(tmp_path):
    project = Project(tmp_path)
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    for name in RESULTS:  # results name their programs by absolute paths
        (tmp_path / name).write_text((STORED / name).read_text().replace(f'"{WRITTEN_IN}', f'"{tmp_path}'))
    return project


def outcomes(name):
    return {
        (c["scenario"], c["mode"]): (c["outcome"], c["ok"]) for c in json.loads((STORED / name).read_text())["cells"]
    }


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scenarios.json", ["test_layers.py"]),
        ("replay.json", ["test_shapes.py", "--compile-replay=shapes", "--compile-mode=aot"]),
    ],
)
def test_pytest_gives_the_stored_verdicts(stored, name, arguments):
    before = stored.baselines()
    ran = stored.pytest(*arguments, EXPECTTEST_ACCEPT=str(int(RECORDED)))
    assert (ran.status, ran.outcomes) == (0, outcomes(name)), ran.output
    changed = {path.stem for path, _ in stored.baselines().items() ^ before.items()}
    # Python 3.10 makes one code object of two equal lambdas on one line, so there really is one graph less.
    assert changed <= ({"same_graph_twice"} if sys.version_info < (3, 11) else set())
    if RECORDED:
        assert stored.command("diff", name, "out.json").output.splitlines()[-1] == "nothing got worse"


def test_check_gives_the_stored_verdicts(stored):
    ran = stored.command("check", "model.py:build", "--mode=eager,dynamo")
    assert (ran.status, ran.outcomes) == (1, outcomes("check.json"))
    _, changes = stored.command("diff", "check.json", "out.json").output.split("\n\n", 1)
    assert changes == "nothing got worse\n"


def test_report_reads_every_cell(stored):
    ran = stored.command("report", *RESULTS, "--html=page.html", "--markdown=page.md")
    assert ran.status == 1
    assert "RED model.py:build [dynamo, cpu@2.13], first failing mode: dynamo" in ran.output
    assert "34 cells: 23 pass, 6 fallback, 4 xfail, 1 red" in (stored.folder / "page.md").read_text()
    assert "https://example.org/2" in (stored.folder / "page.html").read_text()


def test_accept_writes_the_stored_baselines_again(stored):
    before = stored.baselines()
    for path in (stored.folder / "baselines").rglob("*.expect"):
        path.unlink()
    assert stored.command("accept", *RESULTS).status == 0
    assert stored.baselines() == before


@pytest.mark.parametrize(("name", "failures"), list(zip(RESULTS, ["3 of 3", "1 of 1", "1 of 1"], strict=True)))
def test_each_stored_failure_has_a_script_that_shows_it(stored, name, failures):
    ran = stored.command("repro", name, "--out=repro")
    assert ran.status == 0 and f"{failures} failing cell" in ran.output, ran.output
