"""What may be written where."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from harness import changes, result, results_file, tree_of

from compile_suite.files.generated import free_name, remove_generated, write_generated
from compile_suite.files.results import read_results

PYTHON = f"--old={sys.executable}", f"--new={sys.executable}"
# Root may enter any folder, unless it gives that up.
AS_ANYONE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)


@pytest.fixture
def furnished(project):
    project.write("train.py", "import torch\ndef build(): return torch.neg, (torch.ones(2),)")
    project.write("empty.py", "")
    project.write("config.json", '{"lr": 0.1}')
    project.write("compile-suite-new.json", '{"lr": 0.1}')
    project.write("README.md", "# My project\n")
    project.write("index.html", "<html>\n<p>My site</p>\n</html>\n")
    project.write("locked.html", "old").chmod(0o444)
    results_file(project.folder / "r.json", result(outcome="error"))
    (project.folder / "loop").symlink_to("loop")
    (project.folder / "to_source.json").symlink_to("train.py")
    (project.folder / "closed").mkdir(0o000)
    yield project
    (project.folder / "closed").chmod(0o700)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["script", "--json", "train.py"], "train.py: it exists, and is not a results file"),
        (["script", "--json", "config.json", "trian.py"], "is not a results file"),
        (["script", "--json", "r.json", "trian.py"], "no such file: trian.py"),
        (["script", "--json", "r.json", "train.py", "--resume=r.json"], "it is an input"),
        (["check", "--json", "empty.py", "train.py:build"], "is not a results file"),
        (["check", "--json", "to_source.json", "train.py:build"], "is not a results file"),
        (["run", "--json", "train.py"], "is not a results file"),
        (["hunt", "--json", "config.json"], "is not a results file"),
        (["hunt", "--json", "r.json", "--mode=eager"], "compiles no generated program"),
        (["shrink", "r.json", "--json", "r.json"], "it is an input"),
        (["compare", *PYTHON, "train.py:build"], "compile-suite-new.json: it exists"),
        (["report", "r.json", "--html", "r.json"], "it is an input"),
        (["report", "r.json", "--html", "new.html", "--markdown", "README.md"], "is not a summary"),
        (["report", "r.json", "--html", "index.html"], "is not a page"),
        (["report", "r.json", "--html", "config.json"], "is not a page"),
        (["report", "r.json", "--html", "same", "--markdown", "same"], "name the same file"),
        (["report", "r.json", "--html", "locked.html"], "it is read-only"),
        (["report", "r.json", "--html", "loop"], "symbolic links"),
        (["report", "r.json", "--html", "train.py/page.html"], "Not a directory"),
        (["report", "closed/r.json"], "Permission denied"),
        (["script", "--json", "closed/r.json", "train.py"], "Permission denied"),
        (["script", "--json", f"new/{'0' * 300}.json", "train.py"], "too long"),
        (["hunt", "--out", "closed"], "Permission denied"),
        (["repro", "r.json", "--out", "loop"], "symbolic links"),
        (["xfail", "r.json", "--baselines", "closed"], "Permission denied"),
        (["accept", "r.json", "--baselines", "loop"], "symbolic links"),
    ],
    ids=lambda value: " ".join(value)[:40] if isinstance(value, list) else "",
)
def test_a_path_that_cannot_be_used_gets_one_line_and_changes_nothing(furnished, arguments, cause):
    if AS_ANYONE and not shutil.which("setpriv"):
        pytest.skip("root can use any path")
    before, command = tree_of(furnished.folder), [*AS_ANYONE, sys.executable, "-m", "compile_suite", *arguments]
    ran = subprocess.run(command, cwd=furnished.folder, env=furnished.environment(), capture_output=True, text=True)
    (line,) = (ran.stdout + ran.stderr).strip().splitlines()
    assert ran.returncode == 2 and cause in line and not changes(before, furnished.folder)


def test_links_are_written_through_and_modes_kept(project):
    folder = project.folder
    results_file(folder / "r.json", result(outcome="error", message="boom"))
    (
        project.write("published.html", "old"),
        project.write("private.md", "old").chmod(0o600),
        project.write("shared.toml", ""),
    )
    (folder / "baselines/xfails").mkdir(parents=True)
    links = {
        "latest.html": "published.html",
        "baselines/xfails/unreviewed.toml": "../../shared.toml",
        "out": "/dev/stdout",
    }
    for link, target in links.items():
        (folder / link).symlink_to(target)
    for _ in range(2):  # the second replaces the first, which by then has a hard link
        project.command("report", "r.json", "--html=latest.html", "--markdown=private.md")
        (folder / "twin.md").exists() or os.link(folder / "private.md", folder / "twin.md")
    project.command("xfail", "r.json")
    with (folder / "captured.txt").open("w") as captured:
        command = [sys.executable, "-m", "compile_suite", "report", "r.json", "--markdown=out"]
        subprocess.run(command, cwd=folder, stdout=captured)
    assert all((folder / link).is_symlink() for link in links) and (folder / "private.md").samefile(folder / "twin.md")
    assert (folder / "private.md").stat().st_mode & 0o777 == 0o600
    assert all("boom" in (folder / name).read_text() for name in ("published.html", "private.md", "shared.toml"))
    assert (folder / "captured.txt").read_text().startswith("family")
    assert "## compile-suite: red" in (folder / "captured.txt").read_text()


def test_results_replace_results_however_they_were_saved(tmp_path):
    results_file(path := tmp_path / "r.json", result())
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), "utf-8-sig")
    results_file(path, result(), result("family/other"))
    path.write_text(path.read_text()[:100])
    results_file(path)
    assert read_results(path).cells == []


def test_only_what_is_as_we_wrote_it_is_replaced_or_removed(tmp_path):
    script, draft, theirs = (tmp_path / name for name in ("it.py", "it.md", "other.py"))
    theirs.write_text("theirs")
    for content in ("first", "second"):
        assert free_name(script) == script
        for path in (script, draft, theirs):
            write_generated(path, content)
    draft.write_text("my notes")
    assert [path.read_text() for path in (script, theirs)] == ["second", "theirs"]
    assert [free_name(path).name for path in (script, theirs)] == ["it-2.py", "other-2.py"]
    remove_generated(script, draft, theirs)
    assert {path.name for path in tmp_path.glob("*.??")} == {"it.md", "other.py"}


def test_a_hunt_keeps_a_finding_that_was_edited(project):
    hunt = ["hunt", "--mode=subtle:keeps_the_first_dtype", "--start=15", "--programs=4"]
    project.command(*hunt)
    files = [*project.folder.glob("findings/*.py"), *project.folder.glob("findings/*.md")]
    for file in files:
        file.write_text(f"{file.read_text()}# my notes\n")
    again = project.command(*hunt)
    assert again.status == 1 and "kept as you left it: its .py, its .md" in again.output, again.output
    assert [file.read_text().endswith("# my notes\n") for file in files] == [True, True]
