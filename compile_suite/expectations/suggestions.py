"""Writes xfail entries for failures: one to paste, or a whole first list that nobody has reviewed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import MISSING, fields, replace

import tomlkit

from compile_suite.expectations.xfails import Xfail, parse_xfails
from compile_suite.files.secrets import MASK
from compile_suite.files.sharing import shareable
from compile_suite.model import Result

UNREVIEWED = "unreviewed.toml"

_VOLATILE = re.compile(rf"(?<= in )(?=\d)|0x\w{{6}}|/tmp|{MASK}")  # durations, addresses, temporary files and secrets
_NO_TEXT = re.compile("[\ud800-\udfff]")  # stands for a byte that is not UTF-8, which TOML cannot hold
_ASKS_FOR_A_REASON = "Say why this fails, and link the upstream report with an 'issue' key."
_HEADER = """\
# Written by `compile-suite xfail`, which rewrites this file. Nobody has reviewed these failures.
# To review one, move its entry to another file, give it a reason, and delete its line `reviewed = false`.
"""
_ORDER = ("scenarios", "samples", "literal", "modes", "variations", "devices", "torch", "outcome", "match", "kinds")


def entry_for(failure: Result) -> Xfail:
    """An entry that would cover this cell or sample. It stops short of what varies between machines."""
    (failure,) = shareable([failure])
    device, _, release = failure.environment.partition("@")
    first, message = failure.first_difference, failure.message.removeprefix(f"{failure.sample_name}: ")
    steady = first.heading if first and first.elements else _VOLATILE.split(message)[0]
    pattern = _as_pattern(steady[:160].strip()) or "^"
    if failure.sample:  # of recorded calls, whose numbers move with each new test
        pattern = re.sub(r"\bcall \d+", r"call \\d+", pattern)
    return Xfail(
        place="",
        scenarios=(_NO_TEXT.sub("?", failure.scenario),),
        samples=(failure.sample_name,) if failure.sample_name else (),
        literal=_has_wildcards(failure.scenario + failure.sample_name),
        modes=(failure.mode,),
        variations=(failure.variation,) if failure.variation else (),
        devices=(device,),
        torch=f"=={release}.*",
        outcome=str(failure.outcome),
        match=pattern,
        kinds=tuple(failure.kinds) if failure.kinds[1:] else (),
        reason=_ASKS_FOR_A_REASON,
    )


def _has_wildcards(name: str) -> bool:
    return "*" in name or "?" in name


def _as_pattern(text: str) -> str:
    """More readable than ``re.escape``, which also escapes spaces and leaves control characters as they are."""
    escaped = re.sub(r"([][\\.^$*+?{}|()])", r"\\\1", text)
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in escaped)


def suggested_entry(result: Result) -> str:
    """One for each way in which the cell fails and no entry explains."""
    entries = [entry_for(part) for part in result.parts if not part.xfail] or [entry_for(result)]
    return "\n\n".join(map(_text, _merged(entries, "samples")))


def unreviewed_entry(failure: Result, is_every_sample: bool) -> Xfail:
    """Where every sample fails alike it names none, so that many operators can share one entry."""
    entry = replace(entry_for(failure), reason="Not yet reviewed.", reviewed=False)
    return replace(entry, samples=("*",), literal=False) if entry.samples and is_every_sample else entry


def unreviewed_text(entries: Iterable[Xfail]) -> str:
    return f"{_HEADER}\n{_list_text(_merged(_merged([*entries], 'samples'), 'scenarios'))}"


def entries_text(entries: Sequence[Xfail]) -> str:
    return _list_text(_merged(entries, "modes"))


def _list_text(entries: Sequence[Xfail]) -> str:
    """Raises ``Refusal`` for a list that the next run would refuse, as from a results file with an unknown mode."""
    text = "\n".join(f"{_text(entry)}\n" for entry in entries)
    list(parse_xfails(text.split("\n"), "the new list of xfails"))
    return text


def _merged(entries: Sequence[Xfail], field: str) -> list[Xfail]:
    """Entries that differ in this list alone become one."""
    groups = defaultdict(set)
    for entry in entries:
        groups[replace(entry, place="", **{field: ()})].update(getattr(entry, field))  # type: ignore[arg-type]
    merged = [replace(rest, **{field: tuple(sorted(names))}) for rest, names in groups.items()]  # type: ignore[arg-type]
    return sorted(merged, key=lambda entry: (entry.scenarios, entry.modes, entry.variations, entry.match))


def _text(entry: Xfail) -> str:
    defaults = {field.name: field.default for field in fields(Xfail) if field.default is not MISSING}
    table = tomlkit.table()
    for key in (*_ORDER, "reason", "issue", "findings", "reviewed"):
        if (value := getattr(entry, key)) != defaults.get(key):
            is_list = isinstance(value, tuple)
            table[key] = tomlkit.item([*value]).multiline(len(str(value)) > 100) if is_list else value
    return f"[[xfail]]\n{table.as_string()}".rstrip()
