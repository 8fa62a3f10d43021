"""Keeps the harness's own frames out of the stacks that users read."""

from __future__ import annotations

import re

from compile_suite.files.places import is_harness


def without_harness(dump: str) -> str:
    """A ``faulthandler`` dump without the sampling thread, the server's frames and the list of extension modules."""
    blocks = [
        block for block in dump.split("\n\n") if " in _sample\n" not in block and "Extension modules" not in block
    ]
    lines = "\n".join(blocks).splitlines()
    files = [re.match(r'  File "(.*)"', line) for line in lines]
    kept = [line for line, file in zip(lines, files, strict=True) if not file or not is_harness(file[1])]
    return "\n".join(line for line in kept if not line.startswith('  File "<string>"'))
