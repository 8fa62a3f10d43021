"""Which torch a tox environment gets, and what it refuses before any download."""

import os
import subprocess
import sys

import pytest
from harness import ROOT

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.path.exists("/dev/kfd"), reason="imitates NVIDIA's driver"
)

ASK = f"import sys; sys.path[:0] = [{str(ROOT / 'tools')!r}]; import builds; print(builds.build_for(*sys.argv[1:]))"


def driver(project, version, status=0):
    code = f"int cuInit(int _) {{ return {status}; }}\nint cuDriverGetVersion(int* v) {{ *v = {version}; return 0; }}"
    command = ["gcc", "-shared", "-fPIC", project.write("cuda.c", code), "-o", "libcuda.so.1"]
    subprocess.run(command, cwd=project.folder, check=True)
    return {"LD_LIBRARY_PATH": str(project.folder)}


def test_an_accelerator_gets_the_newest_release_with_records(project):
    assert "torch==2.11" in project.python("-c", ASK, "cuda", "", **driver(project, 13000)).output
    assert "torch==2.14" in project.python("-c", ASK, "cuda", "2.14", **driver(project, 13000)).output
    assert "torch==2.13" in project.python("-c", ASK, "cpu", "").output


@pytest.mark.parametrize(
    ("version", "status", "variables", "complaint"),
    [
        (13000, 100, {}, "no driver of NVIDIA's or AMD's shows a GPU"),
        (12080, 0, {}, "torch 2.11 needs a driver for CUDA 13, and this one is for 12"),
        (13000, 0, {"COMPILE_SUITE_CUDA_REQUIREMENTS": "gone.txt"}, "names no file"),
    ],
)
def test_what_cannot_work_is_refused_with_nothing_installed(project, version, status, variables, complaint):
    variables = {**variables, **driver(project, version, status), "COMPILE_SUITE_PYTHON": ""}
    ran = project.python(ROOT / "tools" / "tox_run.py", "cuda-inductor", "work", **variables)
    assert ran.status == 2 and complaint in ran.output and "Traceback" not in ran.output, ran.output
    assert not (project.folder / "work" / "torch").exists()


def test_a_device_s_own_build_has_a_folder_of_its_own(project):
    old = driver(project, 12080)
    indexed = project.python("-c", ASK, "cuda", "", COMPILE_SUITE_CUDA_INDEX="file:///wheels", **old).output
    assert "'2.11-cuda-" in indexed and "--index-url=file:///wheels" in indexed
    listed = set()
    for pin in ("torch==2.10.0", "torch==2.12.0"):
        file = project.write("mine.txt", pin)
        listed.add(project.python("-c", ASK, "cuda", "", COMPILE_SUITE_CUDA_REQUIREMENTS=str(file), **old).output)
    assert len(listed) == 2 and all(f"['-r', '{file}']" in output for output in listed)
