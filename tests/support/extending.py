"""A copy of the package that a test may add to. Commands find it first, since it is in their folder."""

import shutil

from harness import ROOT


def copy_of_the_package(project):
    return shutil.copytree(ROOT / "compile_suite", project.folder / "compile_suite")


def edit(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1
    path.write_text(text.replace(old, new))
