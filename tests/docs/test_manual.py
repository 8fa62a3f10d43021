"""The manual's commands work as it shows them, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text("utf-8")


def blurred(line):
    """Numbers, versions and checksums vary with the machine."""
    return re.sub(r"~\w+|\+c(pu|u\d+)|-?\d[\d.]*(e-\d+)?", "", " ".join(line.split()))


@pytest.mark.slow
@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the tutorial shows torch 2.13")
def test_every_command_of_the_tutorial(project):
    (project.folder / "pytest.ini").unlink()
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    statuses = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", TUTORIAL, re.DOTALL):
        if language == "python":
            project.write(block.partition("\n")[0].removeprefix("# "), block)
            continue
        for command, *shown in map(str.splitlines, re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]):
            environment = project.environment(PATH=path)
            ran = subprocess.run(
                command, shell=True, cwd=project.folder, env=environment, capture_output=True, text=True
            )
            statuses.append(ran.returncode)
            printed = {*map(blurred, ran.stdout.splitlines()), "...", ""}
            assert not [line for line in shown if blurred(line) not in printed], ran.stdout + ran.stderr
    assert statuses == [0, 1, 1, 0, 0, 0, 0]


def test_the_readme_shows_output_of_the_tutorial():
    (block,) = re.findall(r"```console\n(.*?)```", PAGES[0].read_text("utf-8"), re.DOTALL)
    assert not [line for line in block.splitlines() if line.removesuffix(" ...") not in TUTORIAL]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it).lower().replace(" ", "-") for it in headings], (target, anchor)
