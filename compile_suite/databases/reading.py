"""Importing one of torch's test databases freezes ``torch.backends`` and may seed torch, so another process does."""

from __future__ import annotations

import ast
import importlib.util
import inspect
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from compile_suite.caches.store import cache_dir, cached
from compile_suite.model import Refusal


def read_elsewhere(reader: Callable[[], object], database: str) -> Any:
    """What the function returns, which must be made of literals. It is kept until torch or the function changes."""
    if not (spec := importlib.util.find_spec("torch")) or not spec.origin:
        raise Refusal(f"{sys.executable} cannot import torch")
    torch = Path(spec.origin).parent
    files = [torch / "version.py", torch / "testing" / "_internal" / f"{database}.py", Path(inspect.getfile(reader))]

    def read() -> bytes:
        name = reader.__name__
        code = f"import sys; sys.path[:] = {sys.path!r}; from {reader.__module__} import {name}; print(ascii({name}()))"
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
        if done.returncode:
            raise Refusal(f"cannot read torch's {database}: {done.stderr.decode(errors='replace')[-500:]}")
        return done.stdout.splitlines()[-1]

    key = (reader.__name__, *(file.read_bytes() for file in files))
    return ast.literal_eval(cached(cache_dir() / "databases", key, read).decode())
