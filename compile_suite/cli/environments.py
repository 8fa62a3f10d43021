"""Virtual environments that hold one torch release each. Standard library only, since tox starts it bare."""

from __future__ import annotations

import fcntl
import hashlib
import re
import subprocess
import venv
from pathlib import Path

from compile_suite.model import Refusal


def ensure(folder: Path, requirements: list[str], stamp: str = "") -> Path:
    """The Python of an environment with these requirements. Of several callers, one installs and the rest wait."""
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    wanted = hashlib.sha256("\n".join([*requirements, stamp]).encode()).hexdigest()
    shown = re.sub(r"//[^/@ ]*@", "//", " ".join(requirements))  # an index may have a password in it
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (python.exists() and installed.exists() and wanted in installed.read_text().split("\0")):
            print(f"installing {shown} into {folder}", flush=True)
            if not (folder / "bin" / "pip").exists():
                venv.create(folder, with_pip=True, symlinks=True)
            if subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=False).returncode:
                raise Refusal(f"pip could not install {shown}")
            with installed.open("a") as record:
                record.write(f"\0{wanted}\0")
    return python
