"""What shrinking found, as the lines that the terminal and the page show."""

from __future__ import annotations

import os
from collections.abc import Iterator

from compile_suite.model.shrunk import Line, Shrunk
from compile_suite.reporting.text import aligned, plural

CARRIES_DATA = "it carries tensors from your program, so share it only where you may share those"

_MOST_OPERATORS = 12
_SCRIPT = {
    True: "it was run, and shows the failure",
    False: "it does not show the failure in plain torch, so the failure needs something that your program sets up",
    None: "it has not been run",
}


def place(line: Line) -> str:
    near = os.path.relpath(line.file) if line.file else ""
    return f"{line.file if near.startswith('..') else near}:{line.number}"


def shrunk_lines(shrunk: Shrunk) -> Iterator[str]:
    if line := shrunk.line:
        inside = f", in {line.function}" + (f" of the module {shrunk.module}" if shrunk.module else "")
        yield place(line) + inside + (f" ({shrunk.reason})" if shrunk.reason else "")
        yield f"    {line.text}"
        # A line of a library's is of little use without the user's own that leads there.
        if "-packages" in line.file and (own := [it for it in shrunk.callers if "-packages" not in it.file]):
            yield f"called from {place(own[0])}: {own[0].text}"
    elif shrunk.module:
        yield f"in the module {shrunk.module}, which is torch's own"
    if shrunk.operators:
        yield f"operators left: {len(shrunk.operators)} of {shrunk.operators_before}"
        shown = shrunk.operators[:_MOST_OPERATORS]
        rows = [[it.name, *((place(it.line), it.line.text) if it.line else ("", ""))] for it in shown]
        yield from (f"    {row}" for row in aligned(rows))
        if more := len(shrunk.operators) - len(shown):
            yield f"    and {more} more"
    if shrunk.calls:
        yield f"calls left: {len(shrunk.calls)} (call {', '.join(map(str, shrunk.calls))})"
    if shrunk.message:
        yield f"what is left gives: {shrunk.message}"
    if shrunk.script:
        yield f"script: {shrunk.script} ({_SCRIPT[shrunk.confirmed]})"
    if shrunk.carries_data:
        yield f"    {CARRIES_DATA}"
    if shrunk.culprit:
        yield f"bisected to: {shrunk.culprit}"
    if shrunk.way_round:
        yield f"way round: {shrunk.way_round}; the whole program then agrees with eager"
    yield from (f"note: {note}" for note in shrunk.notes)
    yield f"{plural(shrunk.candidates, 'candidate')} in {shrunk.seconds:.0f} s"
