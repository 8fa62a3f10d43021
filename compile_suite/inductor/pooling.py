"""Builds the kernels of several runs with one call of the C++ compiler.

Most of a call on a small kernel goes to torch's header, whatever the kernel. The runs of a pool each leave their
kernel in its folder, and try for one lock. The run that gets it waits until all have left one, builds them as one
file, and hands each its copy. If it dies, another gets the lock and does the same.
"""

from __future__ import annotations

import contextlib
import json
import re
import shlex
import tempfile
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock, Timeout
from torch._inductor import exc

from compile_suite.caches.pool import KernelPool
from compile_suite.files.output import replace_atomically

_MOST_SECONDS = 10  # of waiting for the others, one of which may hang
_SOURCE, _TARGET = "<source>", "<target>"
_INCLUDE = re.compile(r"^#(?:include .*|define PY_SSIZE_T_CLEAN)$", re.MULTILINE)

# Python calls one entry point in each copy of the library, and the copy's name says which kernel is meant.
_ENTRY = """
#include <cstring>
#include <dlfcn.h>
static char in_this_library;
PyMODINIT_FUNC PyInit_kernel(void) {{
    Dl_info library;
    dladdr(&in_this_library, &library);
    {choices}
    return nullptr;
}}
"""

Compiler = Callable[[str, str], None]


def built_in_pool(pool: KernelPool, words: list[str], source: Path, target: Path, run: Compiler) -> bytes:
    """The library for ``target``. It is empty if the kernel must be built alone, as when one of them has an error."""
    command = [{str(source): _SOURCE, str(target): _TARGET}.get(word, word) for word in words]
    code = source.read_text("utf-8")
    if "PyInit_kernel" not in code or not {_SOURCE, _TARGET} <= {*command}:
        return b""
    ticket = pool.folder / f"{uuid.uuid4().hex}.waiting"
    answer = ticket.with_suffix(".built")
    replace_atomically(ticket, json.dumps({"command": command, "name": target.name, "code": code}).encode())
    while not answer.exists():
        with contextlib.suppress(Timeout), FileLock(pool.folder / "lock", timeout=0.05):
            if not answer.exists():
                _build(_gathered(pool), command, run)
    return answer.read_bytes()


def _gathered(pool: KernelPool) -> list[Path]:
    deadline = time.monotonic() + _MOST_SECONDS
    while len(tickets := [*pool.folder.glob("*.waiting")]) < pool.members() and time.monotonic() < deadline:
        time.sleep(0.02)
    return tickets


def _build(tickets: Sequence[Path], command: list[str], run: Compiler) -> None:
    asked = {ticket: it for ticket in tickets if (it := json.loads(ticket.read_bytes()))["command"] == command}
    library = b""
    with tempfile.TemporaryDirectory(dir=tickets[0].parent) as folder, contextlib.suppress(exc.CppCompileError):
        files = {_SOURCE: Path(folder, "pooled.main.cpp"), _TARGET: Path(folder, "pooled.so")}
        if len(asked) > 1:
            files[_SOURCE].write_text(_as_one_file({it["name"]: it["code"] for it in asked.values()}), "utf-8")
            run(shlex.join(str(files.get(word, word)) for word in command), folder)
            library = files[_TARGET].read_bytes()
    for ticket in asked:
        replace_atomically(ticket.with_suffix(".built"), library)
        ticket.unlink()


def _as_one_file(codes: dict[str, str]) -> str:
    """A namespace keeps each kernel's helpers apart. Its two C functions need new names."""
    lines, choices = [*dict.fromkeys(line for code in codes.values() for line in _INCLUDE.findall(code))], []
    for number, (name, code) in enumerate(codes.items()):
        lines += [f"#define kernel kernel_{number}", f"#define PyInit_kernel entry_{number}"]
        lines += [f"namespace part_{number} {{", _INCLUDE.sub("", code), "}", "#undef kernel", "#undef PyInit_kernel"]
        choices += [f"if (std::strstr(library.dli_fname, {json.dumps(name)})) return part_{number}::entry_{number}();"]
    return "\n".join([*lines, _ENTRY.format(choices="\n    ".join(choices))])
