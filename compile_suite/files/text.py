"""Reading files that people also edit, and naming files after any text."""

from __future__ import annotations

import hashlib
import re
from pathlib import Path

from compile_suite.model.errors import Refusal

_CONFLICT = re.compile(r"(<{7}|>{7}|\|{7})( |$)|={7}$")


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """Lines without their endings or trailing space. An unresolved merge conflict is refused."""
    lines = [line.rstrip() for line in read_text(path).split("\n")]
    for number, line in enumerate(lines, 1):
        if _CONFLICT.match(line):
            raise Refusal(f"{path}:{number}: unresolved merge conflict marker")
    return lines


def safe_name(text: str) -> str:
    """One path component for any text. Distinct texts get distinct names, and none leaves its folder."""
    if re.fullmatch(r"\w[\w .+-]*(?<![ .])", text) and len(text.encode()) <= 120:
        return text
    digest = hashlib.sha256(text.encode("utf-8", "backslashreplace")).hexdigest()[:8]
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[-100:] + f"~{digest}"
