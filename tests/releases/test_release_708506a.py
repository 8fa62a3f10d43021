"""The files that release 708506a wrote for a user's project. Never edit that folder."""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

STORED = Path(__file__).with_name("708506a")
RESULTS = ("scenarios.json", "replay.json", "check.json", "script.json", "shrunk/results.json")
TOKEN = "hf_stored0123"  # on the script's command line
RECORDED = metadata.version("torch").startswith("2.13.")


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.folder, dirs_exist_ok=True)
    for name in RESULTS:  # results name their programs by absolute paths
        project.write(name, (STORED / name).read_text().replace('"/project', f'"{project.folder}'))
    (project.folder / "kept").mkdir()  # as when the baseline was accepted; git keeps no empty folder
    return project


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("scenarios.json", ["test_layers.py", "--compile-mode=eager,dynamo,aot"]),
        ("replay.json", ["test_shapes.py", "--compile-replay=shapes", "--compile-mode=aot"]),
    ],
)
def test_the_stored_baselines_and_xfails_give_the_stored_verdicts(stored, name, arguments):
    """One callable works with files, and confining it must not change its graph breaks."""
    before, ran = stored.baselines(), stored.pytest(*arguments, EXPECTTEST_ACCEPT=str(int(RECORDED)))
    cells = json.loads((STORED / name).read_text())["cells"]
    assert (ran.status, ran.outcomes) == (0, {(c["scenario"], c["mode"]): (c["outcome"], c["ok"]) for c in cells})
    assert stored.baselines() == before


def test_report_reads_every_cell_and_passes_no_secret_on(stored):
    ran = stored.command("report", *RESULTS[:4], "--html=page.html", "--markdown=page.md")
    assert ran.status == 1 and f"train.py --hf-token {TOKEN}" in ran.output
    page, summary = ((stored.folder / name).read_text() for name in ("page.html", "page.md"))
    assert "15 cells: 8 pass, 5 xfail, 2 red" in summary and "stored0123" not in page + summary


def test_accept_writes_the_stored_baselines_again(stored):
    before = stored.baselines()
    for path in (stored.folder / "baselines").rglob("*.expect"):
        path.unlink()
    assert stored.command("accept", *RESULTS[:2]).status == 0 and stored.baselines() == before


@pytest.mark.parametrize("name", ["replay.json", "script.json"])
def test_stored_calls_still_give_a_script(stored, name):
    if name == "script.json" and sys.version_info[:2] != (3, 11):
        pytest.skip("the copies hold Python 3.11's bytecode")
    ran = stored.command("repro", name, "--out=repro")
    assert ran.status == 0 and "1 of 1 failing cell" in ran.output and "carries your program's own" in ran.output


def test_shrink_moves_stored_calls_to_the_private_file_and_keeps_what_the_release_wrote(stored):
    before = {path: path.read_bytes() for path in (stored.folder / "shrunk").iterdir()}
    (script,) = (stored.folder / "shrunk").glob("*.py")
    assert stored.command("shrink", "replay.json").status == 1
    (calls,) = [
        it["origin"]["calls"] for it in json.loads((STORED / "replay.json").read_text())["cells"] if it["origin"]
    ]
    written = [(stored.folder / f"shrunk/results-2.json{suffix}").read_text() for suffix in ("", ".private")]
    assert [calls[0] in text for text in written] == [False, True]
    assert all(path.read_bytes() == content for path, content in before.items())
    assert stored.command("pin", script).status == 0
