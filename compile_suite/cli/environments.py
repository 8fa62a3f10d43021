"""Virtual environments that hold one torch release each. Standard library only, since tox starts it bare."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import re
import subprocess
import venv
from collections.abc import Iterator
from pathlib import Path

from compile_suite.model import Refusal


def ensure(folder: Path, requirements: list[str], stamp: str = "") -> Path:
    """The Python of an environment with these requirements. Of several callers, one installs and the rest wait."""
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    wanted = _digest([*requirements, stamp])
    with _locked(folder):
        if not (python.exists() and installed.exists() and wanted in installed.read_text().split("\0")):
            if not (folder / "bin" / "pip").exists():
                venv.create(folder, with_pip=True, symlinks=True)
            _install(python, requirements)
            with installed.open("a") as record:
                record.write(f"\0{wanted}\0")
    return python


def on_top_of(base: Path, requirements: list[str]) -> Path:
    """The Python of an environment that sees all that ``base`` has, and these requirements as they are today.

    It is made anew each time: a folder, a wheel or a branch can change while its name and its version stay.
    """
    parent = base.parents[1] / "with" / _digest([str(Path.cwd()), *requirements])[:16]
    with _locked(parent):
        venv.create(folder := parent / "environment", clear=True, symlinks=True)
        own, shared = (next(it.glob("lib/python*/site-packages")) for it in (folder, base.parents[1].absolute()))
        (own / "base.pth").write_text(f"{shared}\n")
        _install(folder / "bin" / "python", requirements)
    return folder / "bin" / "python"


def _digest(words: list[str]) -> str:
    return hashlib.sha256("\n".join(words).encode()).hexdigest()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _install(python: Path, requirements: list[str]) -> None:
    shown = re.sub(r"//[^/@ ]*@", "//", " ".join(requirements))  # an index may have a password in it
    print(f"installing {shown} into {python.parents[1]}", flush=True)
    if subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=False).returncode:
        raise Refusal(f"pip could not install {shown}")
