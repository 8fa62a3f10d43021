"""Writes xfail entries for failures: one to paste, or a whole first list that nobody has reviewed."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields, replace

from compile_suite.expectations.xfails import Xfail
from compile_suite.model import Result

UNREVIEWED = "unreviewed.toml"

_VOLATILE = re.compile(r"(?<= in )(?=\d)|0x\w{6}|/tmp")  # durations, addresses and temporary files
_ASKS_FOR_A_REASON = "Say why this fails, and link the upstream report with an 'issue' key."
_HEADER = """\
# Written by `compile-suite xfail`, which rewrites this file. Nobody has reviewed these failures.
# To review one, move its entry to another file, give it a reason, and delete its line `reviewed = false`.
"""
_ORDER = ("scenarios", "samples", "modes", "variations", "devices", "torch", "outcome", "match", "reason", "issue")


def entry_for(failure: Result) -> Xfail:
    """An entry that would cover this cell or sample. It stops short of what varies between machines."""
    device, _, release = failure.environment.partition("@")
    first, message = failure.first_difference, failure.message.removeprefix(f"{failure.sample_name}: ")
    steady = first.heading if first and first.elements else _VOLATILE.split(message)[0]
    return Xfail(
        place="",
        scenarios=(failure.scenario,),
        samples=(failure.sample_name,) if failure.sample_name else (),
        modes=(failure.mode,),
        variations=(failure.variation,) if failure.variation else (),
        devices=(device,),
        torch=f"=={release}.*",
        outcome=str(failure.outcome),
        match=re.sub(r"([][\\.^$*+?{}|()])", r"\\\1", steady[:160].strip()),
        reason=_ASKS_FOR_A_REASON,
    )


def suggested_entry(result: Result) -> str:
    """One for each way in which the cell fails and no entry explains."""
    entries = [entry_for(part) for part in result.parts if not part.xfail] or [entry_for(result)]
    return "\n\n".join(map(_text, _merged(entries, "samples")))


def unreviewed_entry(failure: Result) -> Xfail:
    """It names no sample, since only the first few that fail alike are known."""
    entry = replace(entry_for(failure), reason="Not yet reviewed.", reviewed=False)
    return replace(entry, samples=("*",) if entry.samples else ())


def unreviewed_text(entries: Iterable[Xfail]) -> str:
    return "\n".join([_HEADER, *(f"{_text(entry)}\n" for entry in _merged([*entries], "scenarios"))])


def entries_text(entries: Sequence[Xfail]) -> str:
    return "\n".join(f"{_text(entry)}\n" for entry in _merged(entries, "modes"))


def _merged(entries: Sequence[Xfail], field: str) -> list[Xfail]:
    """Entries that differ in this list alone become one."""
    groups = defaultdict(set)
    for entry in entries:
        groups[replace(entry, place="", **{field: ()})].update(getattr(entry, field))  # type: ignore[arg-type]
    merged = [replace(rest, **{field: tuple(sorted(names))}) for rest, names in groups.items()]  # type: ignore[arg-type]
    return sorted(merged, key=lambda entry: (entry.scenarios, entry.modes, entry.variations, entry.match))


def _text(entry: Xfail) -> str:
    defaults = {field.name: field.default for field in fields(Xfail) if field.default is not MISSING}
    lines = ["[[xfail]]"]
    for key in (*_ORDER, "findings", "reviewed"):
        if (value := getattr(entry, key)) != defaults.get(key):
            long = isinstance(value, tuple) and len(str(value)) > 100
            lines.append(f"{key} = {json.dumps(value, ensure_ascii=False, indent=4 if long else None)}")
    return "\n".join(lines)
