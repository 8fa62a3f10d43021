"""A quicker way to spell Inductor's compiler command, which leaves the compiled code the same."""

from __future__ import annotations

import contextlib
import functools
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from compile_suite.caches.store import cached


def quicker(words: list[str], folder: Path, cache: Path) -> list[str] | None:
    """The command with less for the linker to read, if it builds a library on Linux."""
    if sys.platform != "linux" or "-shared" not in words or "-E" in words:
        return None
    linker = ["-fuse-ld=gold"] if shutil.which("ld.gold") and "-fuse-ld" not in " ".join(words) else []
    if any(word.endswith(".main.cpp") for word in words):  # a kernel, which this very process will load
        with contextlib.suppress(OSError, subprocess.CalledProcessError):
            words = _with_stubs(words, folder, cache)
    return [*words, *linker]


def _with_stubs(words: list[str], folder: Path, cache: Path) -> list[str]:
    """Link against empty libraries with the names of torch's, whose symbol tables take a fifth of the call to read.

    The loader binds the symbols either way, to the libraries that are loaded already.
    """
    loaded, changed = Path("/proc/self/maps").read_text(), []
    for word in words:
        name = f"lib{word.removeprefix('-l')}.so"
        if word.startswith("-ltorch") and f"/{name}\n" in loaded:
            stub = folder / name
            key = (platform.machine(), name)
            stub.write_bytes(cached(cache / "stubs", key, functools.partial(_empty_library, words[0], stub)))
            changed += ["-Wl,--push-state,--no-as-needed", str(stub), "-Wl,--pop-state"]
        else:
            changed.append(word)
    return changed


def _empty_library(compiler: str, path: Path) -> bytes:
    command = [compiler, "-shared", "-nostdlib", "-x", "c++", "/dev/null", f"-Wl,-soname,{path.name}", "-o", str(path)]
    subprocess.run(command, check=True, capture_output=True)
    return path.read_bytes()
