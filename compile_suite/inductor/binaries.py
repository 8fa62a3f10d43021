"""Reuses C++ kernel binaries by content, while Inductor still generates every kernel.

Inductor's own cache trusts whatever file it finds, so each run gets an empty one, and the compiler call is cached here.
"""

from __future__ import annotations

import contextlib
import functools
import os
import platform
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import torch
from torch._inductor import cpp_builder, cpu_vec_isa
from torch._inductor.runtime.cache_dir_utils import cache_dir as inductor_dir

from compile_suite.caches.store import cached

_COMPILER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "GCC_EXEC_PREFIX", "COMPILER_PATH")

_BUILD = 3  # raise it when the way of building changes

_assumed: dict[str, bool] = {}  # answers of probes, by their source; never stored


@contextlib.contextmanager
def reusing(cache: Path) -> Iterator[None]:
    run_compiler, check_build = cpp_builder.run_compile_cmd, cpu_vec_isa.VecISA.check_build

    def compile_or_reuse(command: str, cwd: str) -> None:
        words = shlex.split(command)
        sources = [Path(word) for word in words if word.endswith(".cpp")]
        if "-shared" not in words or "-o" not in words or not sources or {"-c", "-E"} & {*words}:
            run_compiler(command, cwd)
            return
        target = Path(cwd, words[words.index("-o") + 1])

        def build() -> bytes:
            run_compiler(command, cwd)
            return target.read_bytes()

        # The command names the precompiled header by a hash of all that it includes.
        key = (_toolchain(words[0]), command.replace(inductor_dir(), ""), [Path(cwd, s).read_bytes() for s in sources])
        binary = cached(cache / "kernels", (_BUILD, *key), build)
        if not target.exists():
            target.write_bytes(binary)

    def probe_or_recall(isa: cpu_vec_isa.VecISA, code: str) -> bool:
        def probe() -> bytes:
            if not check_build(isa, code):
                raise LookupError  # a failure may be passing, so it is not kept
            return b"works"

        if code in _assumed:
            return _assumed[code]
        key = (_toolchain(cpp_builder.get_cpp_compiler()), isa.build_arch_flags(), code)
        try:
            return bool(cached(cache / "probes", key, probe))
        except LookupError:
            return False

    with (
        mock.patch.object(cpp_builder, "run_compile_cmd", compile_or_reuse),
        mock.patch.object(cpu_vec_isa.VecISA, "check_build", probe_or_recall),
    ):
        yield


def assuming_vector_headers_build() -> contextlib.AbstractContextManager[object]:
    """Skip the probe that builds ATen's vector headers once for each instruction set, at seconds apiece.

    The caller must then build and run a vector kernel, which proves the same of the set that Inductor picks.
    """
    return mock.patch.dict(_assumed, {cpu_vec_isa.VecISA._avx_code: True})


@functools.cache
def _toolchain(compiler: str) -> tuple[object, ...]:
    """Everything besides the command and the source that decides what the compiler emits."""
    files = [shutil.which(compiler) or compiler, torch._C.__file__]
    return (
        torch.__version__,
        torch.version.git_version,
        cpp_builder.get_compiler_version_info(compiler),
        [os.stat(file).st_size for file in files],
        [os.environ.get(name) for name in _COMPILER_VARIABLES],
        _processor(),  # the command says -march=native
    )


def _processor() -> str:
    with contextlib.suppress(OSError):
        first_core = Path("/proc/cpuinfo").read_text().partition("\n\n")[0].splitlines()
        return "".join(line for line in first_core if line.startswith(("model", "flags", "Features", "CPU part")))
    return platform.processor()
