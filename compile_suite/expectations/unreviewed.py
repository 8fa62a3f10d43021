"""Keeps the list of failures that nobody has reviewed in step with a run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from compile_suite.expectations.baselines import Baselines
from compile_suite.expectations.judge import explanation, xfails_for
from compile_suite.expectations.suggestions import UNREVIEWED, entry_for, unreviewed_entry, unreviewed_text
from compile_suite.expectations.xfails import XFAIL_LIST, Xfail, XfailList, read_xfail_file
from compile_suite.files.output import check_output, write_output
from compile_suite.model import Result


class Change(NamedTuple):
    file: Path
    added: int
    removed: int
    listed: int
    left: list[Result]  # failures that stay red


def update_unreviewed(folder: Path, cells: Sequence[Result], adds: bool) -> Change:
    """What is listed for cells that did not run stays. An entry can go for one scenario or sample alone."""
    baselines, file = Baselines(folder), folder / "xfails" / UNREVIEWED
    baselines.check_writable()
    check_output(file, XFAIL_LIST)
    others = XfailList([entry for entry in xfails_for(baselines) if not entry.place.startswith(f"{file}:")])
    stored = read_xfail_file(file) if file.exists() else ()
    had = [
        replace(entry, place="", scenarios=(name,), samples=(sample,) if sample else ())
        for entry in stored
        for name in entry.scenarios
        for sample in entry.samples or [""]
    ]
    own = XfailList(had)
    needed: set[Xfail] = set()
    refuted: set[Xfail] = set()
    left = []
    for cell in cells:
        if (cell.outcome.agrees or cell.outcome.fails) and not cell.samples_left:
            refuted.update(own.covering(cell))
        ways = {replace(entry_for(part), samples=(), literal=False) for part in cell.failures}
        is_every_sample = len(ways) == 1 and len(cell.failures) >= cell.samples
        for part in cell.parts:
            if not (part.outcome.fails or part.missed_ops) or part.limits or explanation(part, others):
                continue
            if entry := explanation(part, own):
                needed.add(entry)
            elif adds and all(entry.samples for entry in others.covering(part)):  # or the two would overlap
                needed.add(unreviewed_entry(part, is_every_sample))
            else:
                left.append(part)
    kept = ({*had} - refuted) | needed
    if kept != {*had}:
        write_output(file, unreviewed_text(kept), XFAIL_LIST)
    return Change(file, len(kept - {*had}), len({*had} - kept), len(kept), left)
