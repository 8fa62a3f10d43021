"""Every kind of report says the same of a cell and of a run, and where the run came from."""

import datetime
import getpass
import json
import socket
import subprocess

from harness import result, results_file

from compile_suite.cli import main
from compile_suite.files.results import Provenance
from compile_suite.model import GraphBreak
from compile_suite.reporting.terminal import explain

GREEN = [
    result("a/partly", unchecked=["not compared: the handle"]),
    result("a/drifting", verdict="drift from the nearest record"),
    result("a/listed", outcome="error", ok=True, xfail={"reason": "Unknown.", "reviewed": "no"}),
    result("a/new", unrecorded=True),
]
RED = result(
    "a/red",
    outcome="mismatch",
    notes=["the input came from test one"],
    breaks=[GraphBreak(id="", reason="printing", function="f", file="f.py", line=3)],
    recompiles=["size changed"],
    escaped_ops=["aten::gather"],
)


def test_the_reports_agree(tmp_path, capsys):
    run = Provenance(date="2026-01-02T03:04:05+00:00", system="Linux x86", cores=2, commit="abcdef012345" + "0" * 28)
    page, summary = tmp_path / "r.html", tmp_path / "r.md"
    main(
        [
            "report",
            results_file(tmp_path / "r.json", *GREEN, RED, provenance=run),
            f"--html={page}",
            f"--markdown={summary}",
        ]
    )
    for report in (capsys.readouterr().out + explain(RED), page.read_text(), summary.read_text()):
        of_the_run = ("the handle", "drift from the nearest", "not yet reviewed", "has no records for 1 green cell")
        of_the_cell = ("came from test one", "f.py:3: printing", "size changed", "aten::gather")
        for words in (*of_the_run, *of_the_cell, "run on 2026-01-02, at commit abcdef012345 (Linux x86, 2 cores"):
            assert words in report


def test_results_name_their_date_machine_and_commit_and_nothing_private(project):
    def git(*arguments):
        identity = ["-c", "user.name=Somebody", "-c", "user.email=somebody@example.org"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=project.folder, text=True).strip()

    project.write("test_plain.py", "def test_nothing(): pass")
    assert project.pytest().results["provenance"]["commit"] == ""
    for command in (["init", "-qb", "secret-branch"], ["add", "test_plain.py"], ["commit", "-qm", "One"]):
        git(*command)
    found = project.pytest().results["provenance"]
    assert (found["commit"], found["dirty"]) == (git("rev-parse", "HEAD"), False) and found["cores"] >= 1
    assert (
        abs(datetime.datetime.now(datetime.timezone.utc) - datetime.datetime.fromisoformat(found["date"])).seconds < 600
    )
    for private in ("secret-branch", "omebody", project.folder.name, f'"{socket.gethostname()}"', getpass.getuser()):
        assert private not in json.dumps(found)
    project.write("test_plain.py", "def test_something(): pass")
    project.write("target.py", "import torch\ndef build(): return torch.neg, (torch.ones(1),)")
    index = (project.folder / ".git/index").read_bytes()
    assert project.command("check", "target.py:build", "--mode=eager").results["provenance"]["dirty"]
    assert (project.folder / ".git/index").read_bytes() == index
