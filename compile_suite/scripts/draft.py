"""A Markdown draft of an upstream report."""

from __future__ import annotations

import platform
import re
from pathlib import Path

from compile_suite.files.secrets import known_secrets, masked
from compile_suite.files.sharing import secrets_of, shareable
from compile_suite.model import Result
from compile_suite.reporting.text import fenced, markdown

# On a shrunk script, by whether it was confirmed.
REMARKS = {True: "it shows the failure", False: "it does not show the failure here", None: "it has not been run"}
_BEFORE_ATTACHING = "\n<!-- The script holds code or data of your program's. Read it before you attach it. -->\n"


def _excerpt(output: str, is_private: bool) -> str:
    """The start of a stack dump, which has the most recent call first, or else the end of the output."""
    if dump := re.search(r"^(Fatal Python error|.*\(most recent call first\))", output, re.MULTILINE):
        return output[dump.start() :][:2000]
    return "" if is_private else output[-2000:]


def draft(
    result: Result,
    first_mode: str,
    script: Path,
    remark: str,
    output: str,
    culprit: str,
    source: str = "",
    is_private: bool = False,
) -> str:
    """``source`` is code that is short enough to stand in the report. A private program's output shows its tensors."""
    output = masked(_excerpt(output, is_private), secrets_of(result, known_secrets()))
    (result,) = shareable([result])
    facts = {
        "torch": result.torch,
        "Python": platform.python_version(),
        "Platform": platform.platform(),
        "Device": result.device,
        "Mode": result.mode,
        "Ranks": str(result.ranks or ""),
        "Variation": result.variation,
        "First failing mode": first_mode,
        "Bisected to": culprit,
        "Existing report": result.xfail.get("issue", ""),
    }
    return "\n".join(
        [
            f"# torch.compile ({markdown(result.mode)}): {result.outcome} in {markdown(result.scenario)}\n",
            *(f"- {name}: {markdown(value)}" for name, value in facts.items() if value),
            "\n## Expected\n\nThe compiled program behaves as the eager one does.\n\n## Seen\n",
            fenced("\n".join([result.message, *(str(d) for d in result.differences[1:] if d.red)])),
            "\n## To reproduce\n",
            *([fenced(source, "python"), ""] if source else []),
            f"Run {markdown(script.name)}. {markdown(remark.capitalize())}.",
            *([_BEFORE_ATTACHING] * is_private),
            *(["It prints:\n", fenced(output)] if output else []),
            "\n## Versions\n\nAdd the output of `python -m torch.utils.collect_env` from the machine that failed.\n",
        ]
    )
