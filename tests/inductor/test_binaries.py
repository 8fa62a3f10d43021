"""What makes kernels quick to build must not change what is built."""

import re
import shutil
import subprocess
import sys

import pytest

TARGET = "import torch\ndef build(): return lambda x: (x * {}).tanh(), (torch.ones(64),)"


def check(project, gain, *options, compiler=""):
    """Returns the compiler's command lines for kernels."""
    wrapper = project.write("g++", f'#!/bin/sh\n{compiler}\necho "$@" >> "$(dirname "$0")/calls"\nexec g++ "$@"\n')
    wrapper.chmod(0o755)
    project.write("target.py", TARGET.format(gain))
    calls = project.write("calls", "")
    variables = {"CXX": str(wrapper), "COMPILE_SUITE_CACHE_DIR": str(project.folder / "cache")}
    ran = project.command("check", "target.py:build", "--mode=inductor", *options, **variables)
    assert ran.status == 0, ran.output
    assert ran.cell(":build", "inductor")["forward_graphs"] == 1  # Inductor itself ran
    return [line for line in calls.read_text().splitlines() if "main.cpp" in line]


def machine_code(library):
    listing = subprocess.check_output(
        ["objdump", "-d", "--no-show-raw-insn", "--disassemble=kernel", library], text=True
    )
    lines = [line.split("\t")[1] for line in listing.splitlines() if "\t" in line]
    return [re.sub(r"-?0x\w+\(%rip\)|\s*#.*|\w+ (?=<)", "", line) for line in lines]  # addresses are the linker's


@pytest.mark.cold
def test_the_kernel_cache_saves_compiles_and_hides_nothing(project):
    first = len(check(project, 3))
    assert first > 1
    assert len(check(project, 4)) == 1
    assert len(check(project, 4, "--cold")) == first
    for entry in project.folder.glob("cache/*/*/*"):
        entry.write_bytes(entry.read_bytes()[:200])
    assert len(check(project, 4)) == first


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("objdump"), reason="reads ELF files, and needs objdump for it"
)
@pytest.mark.cold
def test_the_machine_code_is_that_of_plain_torch(project):
    check(project, 3)
    plain = "import target, torch; function, args = target.build(); torch.compile(function)(*args)"
    variables = {"CXX": str(project.folder / "g++"), "TORCHINDUCTOR_CACHE_DIR": str(project.folder / "plain")}
    assert project.python("-c", plain, **variables).status == 0
    (theirs,) = project.folder.glob("plain/*/*.main.so")
    ours = []
    for entry in project.folder.glob("cache/kernels/*/*"):
        if b"PyInit_kernel" in (stored := entry.read_bytes()):
            (project.folder / "ours.so").write_bytes(stored[stored.index(b"\x7fELF") :])
            ours.append(machine_code(project.folder / "ours.so"))
    assert len(machine_code(theirs)) > 10
    assert machine_code(theirs) in ours


@pytest.mark.cold
def test_a_compiler_without_vector_support_gets_scalar_kernels(project):
    kernels = check(project, 3, compiler='case "$*" in *CPU_CAPABILITY_*) exit 1;; esac')
    assert kernels and not any("CPU_CAPABILITY_" in command for command in kernels)


def test_a_kernel_that_users_cannot_build_does_not_build_here(tmp_path):
    """With ``-w``, g++ would let a narrowing conversion pass."""
    from torch._inductor import cpp_builder, exc

    from compile_suite.inductor import binaries

    (tmp_path / "kernel.main.cpp").write_text("char narrowed{1000};")
    with binaries.reusing(tmp_path / "cache"), pytest.raises(exc.CppCompileError, match="narrowing"):
        cpp_builder.run_compile_cmd("g++ kernel.main.cpp -shared -o kernel.so", str(tmp_path))
