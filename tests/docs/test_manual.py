"""The manual's commands work as it shows them, its links lead somewhere, and its reference has every option."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT, warm_variables

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
REFERENCE = ROOT / "docs" / "reference"
TUTORIAL = (ROOT / "docs" / "getting-started.md").read_text("utf-8")


def blurred(line):
    """Numbers, versions and checksums vary with the machine."""
    return re.sub(r"~\w+|\+c(pu|u\d+)|-?\d[\d.]*(e-\d+)?", "", " ".join(line.split()))


def prose(page):
    """A comment in a code block is no heading."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def links(page):
    found = re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in found]


def options_in(text):
    return {*re.findall(r"(?<![\w-])--?[a-z][\w-]*", text)}


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the tutorial shows torch 2.13")
def test_every_command_of_the_tutorial(project):
    (project.folder / "pytest.ini").unlink()
    folder = shlex.quote(str(Path(sys.executable).parent))
    statuses = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            project.write(block.partition("\n")[0].removeprefix("# "), block)
            continue
        for command, *shown in map(str.splitlines, re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]):
            command = re.sub(r"\b(compile-suite|python) ", lambda found: f"{folder}/{found[0]}", command, count=1)
            environment = project.environment(**warm_variables())
            ran = subprocess.run(
                command, shell=True, cwd=project.folder, env=environment, capture_output=True, text=True
            )
            statuses.append(ran.returncode)
            printed = {*map(blurred, ran.stdout.splitlines()), "...", ""}
            assert not [line for line in shown if blurred(line) not in printed], ran.stdout + ran.stderr
    assert statuses == [0, 1, 1, 0, 0, 0, 0]


def test_the_readme_shows_output_of_the_manual():
    blocks = re.findall(r"```console\n(.*?)```", README.read_text("utf-8"), re.DOTALL)
    pages = [TUTORIAL, (ROOT / "docs" / "how-to" / "measure-speed.md").read_text("utf-8")]
    for block, page in zip(blocks, pages, strict=True):
        assert not [line for line in block.splitlines() if line.removesuffix(" ...") not in page]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in links(page):
        assert file.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(file), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (file, anchor)


def test_the_readme_links_to_every_page():
    assert not {*PAGES} - {README, *(file for file, _ in links(README))}


def test_the_reference_has_every_command_and_its_options(project):
    page = (REFERENCE / "commands.md").read_text("utf-8")
    overview = project.python("-m", "compile_suite", "--help").output
    commands = re.findall(r"^    ([a-z]+) ", overview, re.MULTILINE)
    assert {"run", "doctor"} <= {*commands}
    assert not options_in(overview) - options_in(page)
    for command in commands:
        assert re.search(rf"^(## |\| )`{command}\b", page, re.MULTILINE), command
        options = options_in(project.python("-m", "compile_suite", command, "--help").output)
        assert "--help" in options and not options - options_in(page), command


def test_the_reference_has_every_pytest_option(project):
    options = {*re.findall(r"^  (--compile-[\w-]+)", project.python("-m", "pytest", "--help").output, re.MULTILINE)}
    assert "--compile-replay" in options
    assert not options - options_in((REFERENCE / "pytest.md").read_text("utf-8"))
