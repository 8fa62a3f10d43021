"""Known failures, each tied to one signature."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import InvalidVersion

from compile_suite.files.output import FileKind
from compile_suite.files.text import read_lines
from compile_suite.model import Difference, Kind, Outcome, Refusal, Result, patterns
from compile_suite.model.errors import unknown
from compile_suite.model.options import check_device
from compile_suite.model.patterns import PatternIndex
from compile_suite.model.variation import check_variation
from compile_suite.modes import parse_mode

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_OUTCOMES = [str(outcome) for outcome in Outcome if outcome not in (Outcome.PASS, Outcome.SKIP)]
_REQUIRED = ("scenarios", "outcome", "match", "reason")
_specifiers = functools.cache(SpecifierSet)


@dataclass(frozen=True)
class Xfail:
    place: str
    scenarios: tuple[str, ...]
    outcome: str
    match: str
    reason: str
    modes: tuple[str, ...] = ()
    variations: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    torch: str = ""
    issue: str = ""
    samples: tuple[str, ...] = ()
    reviewed: bool = True
    findings: tuple[str, ...] = ()  # the titles under which a hunt finds the same bug
    literal: bool = False  # whether its scenarios and samples are names as they stand, and not patterns
    kinds: tuple[str, ...] = ()  # of difference; without any, it excuses those that ``match`` finds

    def covers(self, result: Result) -> bool:
        """An entry for the plain cell also excuses its variations, but only where they fail in that same way."""
        inherits = not self.variations and (not result.variation or self.matches(result))
        is_column = inherits or result.variation in self.variations
        return is_column and self.applies_to(result) and self._names(result.scenario)

    def applies_to(self, result: Result) -> bool:
        """Whether it is for this mode, device and release."""
        return (
            (not self.modes or result.mode in self.modes)
            and (not self.devices or any(_names_device(name, result.device) for name in self.devices))
            and self.covers_release(result.torch)
        )

    def _names(self, scenario: str) -> bool:
        return self._is_among(scenario, self.scenarios)

    def _is_among(self, name: str, listed: tuple[str, ...]) -> bool:
        # The first test also spares a long list of whole names from being compiled as patterns.
        return name in listed or (not self.literal and any(patterns.matches(pattern, name) for pattern in listed))

    def _shares_a_scenario(self, other: Xfail) -> bool:
        if self.literal or other.literal:
            exact, rest = (self, other) if self.literal else (other, self)
            return any(map(rest._names, exact.scenarios))
        return any(patterns.overlap(*pair) for pair in itertools.product(self.scenarios, other.scenarios))

    def covers_release(self, version: str) -> bool:
        return _in_range(self.torch, version)

    def explains(self, result: Result) -> bool:
        return self.matches(result) and not self.unexcused(result)

    def unexcused(self, result: Result) -> list[Difference]:
        """Of a failure that it matches, the differences of further kinds."""
        red = result.faults
        named = {*self.kinds} or {found.kind for found in red if found is red[0] or re.search(self.match, str(found))}
        return [found for found in red if found.kind not in named]

    def matches(self, result: Result) -> bool:
        return (
            result.outcome in self.outcome.split(" or ")
            and re.search(self.match, result.message) is not None
            and (not self.samples or self._is_among(result.sample_name, self.samples))
        )

    def overlaps(self, other: Xfail) -> bool:
        if self.samples and other.samples:  # one cell may fail in several ways
            return False
        if self.modes and other.modes and not {*self.modes} & {*other.modes}:
            return False
        if not {*(self.variations or [""])} & {*(other.variations or [""])}:
            return False
        devices = list(itertools.product(self.devices, other.devices))
        if devices and not any(_names_device(a, b) or _names_device(b, a) for a, b in devices):
            return False
        if not self._shares_a_scenario(other):
            return False
        # Two ranges that meet do so at, or just past, a release that one of them names.
        bounds = re.findall(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", f"0 {self.torch} {other.torch}")
        releases = [
            f"{major}.{int(minor or 0) + later}.{int(patch or 0) + fix}"
            for major, minor, patch in bounds
            for later, fix in ((0, 0), (0, 1), (1, 0))
        ]
        releases += [clause.version for clause in SpecifierSet(f"{self.torch},{other.torch}") if _names_build(clause)]
        return any(self.covers_release(release) and other.covers_release(release) for release in releases)


def _names_device(name: str, device: str) -> bool:
    """A type stands for all of its devices. A cell without an index runs on the first."""
    kind, _, index = device.partition(":")
    return name in (kind, f"{kind}:{index or 0}")


def _names_build(clause: Specifier) -> bool:
    """Such as ``==2.13.0+cpu``, or one nightly."""
    return clause.operator in ("==", "!=", "===") and not re.fullmatch(r"v?[\d.*]+", clause.version)


@functools.cache
def _in_range(releases: str, version: str) -> bool:
    return all(_allows(clause, version) for clause in _specifiers(releases))


def _allows(clause: Specifier, version: str) -> bool:
    if _names_build(clause):
        try:
            return clause.contains(version, prereleases=True)
        except InvalidVersion:
            return False
    release = re.match(r"\d+(\.\d+)*", version)  # a nightly counts as the release that it leads to
    return release is not None and clause.contains(release[0])


def read_xfails(baselines: Path) -> list[Xfail]:
    entries = [entry for path in sorted((baselines / "xfails").rglob("*.toml")) for entry in read_xfail_file(path)]
    index = _index(entries)
    pairs = {
        (min(number, other), max(number, other))
        for number, entry in enumerate(entries)
        for pattern in entry.scenarios
        for other in index.may_overlap(pattern)
        if other != number
    }
    for first, second in ((entries[one], entries[other]) for one, other in sorted(pairs)):
        if first.overlaps(second):
            raise Refusal(f"{second.place}: this entry overlaps the one at {first.place}; narrow or merge them")
    return entries


def _index(entries: Sequence[Xfail]) -> PatternIndex[int]:
    index = PatternIndex[int]()
    for number, entry in enumerate(entries):
        for pattern in entry.scenarios:
            index.add(pattern, number)
    return index


class XfailList:
    def __init__(self, entries: Sequence[Xfail]) -> None:
        self._entries, self._index = entries, _index(entries)

    def covering(self, result: Result) -> list[Xfail]:
        """Those that name its variation come first, and otherwise they keep their order."""
        near = (self._entries[number] for number in sorted({*self._index.may_match(result.scenario)}))
        return sorted((entry for entry in near if entry.covers(result)), key=lambda entry: not entry.variations)


def read_xfail_file(path: Path) -> list[Xfail]:
    return [*parse_xfails(read_lines(path), path)]


XFAIL_LIST = FileKind("a list of xfails", lambda path: read_xfail_file(path) is not None)


def parse_xfails(lines: list[str], path: Path | str) -> Iterable[Xfail]:
    try:
        document = tomllib.loads("\n".join(lines) + "\n")
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        raise Refusal(f"{path}:{line[1] if line else len(lines)}: not valid TOML: {error}") from None

    def place(key: str, start: int = 1) -> str:
        begins = re.compile(rf"\s*\[*\s*[\"']?{re.escape(key)}[\"']?\s*[=\].]")
        return f"{path}:{next((n for n, line in enumerate(lines, 1) if n >= start and begins.match(line)), start)}"

    for key, tables in document.items():
        if key != "xfail" or not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise Refusal(f"{place(key)}: expected [[xfail]] entries, found {key!r}")
    starts = [number for number, line in enumerate(lines, 1) if re.match(r"\s*\[\[\s*xfail\s*\]\]", line)]
    for table, start in zip(document.get("xfail", []), itertools.chain(starts, itertools.repeat(1)), strict=False):
        fields = {}
        for key, value in table.items():
            try:
                if key not in _FIELDS:
                    raise Refusal(unknown("key", key, _FIELDS))
                fields[key] = _FIELDS[key](value)
            except (Refusal, re.error, InvalidSpecifier) as error:
                raise Refusal(f"{place(key, start)}: {key + ': ' if key in _FIELDS else ''}{error}") from None
        if missing := [key for key in _REQUIRED if key not in fields]:
            raise Refusal(f"{path}:{start}: this entry needs {missing[0]!r}")
        yield Xfail(f"{path}:{start}", **fields)


def _text(value: Any, check: Callable[[str], object] = str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise Refusal("expected a string that is not empty")
    check(value)
    return value


def _texts(value: Any, check: Callable[[str], object] = str) -> tuple[str, ...]:
    if not isinstance(value, list) or not value:
        raise Refusal("expected a list of strings that is not empty")
    return tuple(_text(item, check) for item in value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise Refusal("expected true or false")
    return value


def _check_outcome(value: str) -> None:
    for outcome in value.split(" or "):
        if outcome not in _OUTCOMES:
            raise Refusal(unknown("outcome", outcome, _OUTCOMES))


def _check_kind(value: str) -> None:
    if value not in map(str, Kind):
        raise Refusal(unknown("kind", value, map(str, Kind)))


def _check_title(value: str) -> None:
    if not re.fullmatch(r"[^:]+:[^:]+", value):
        raise Refusal(f"expected the title of a finding, such as 'value: roll, add_', not {value!r}")


_FIELDS: dict[str, Callable[[Any], Any]] = {
    "scenarios": _texts,
    "modes": lambda value: _texts(value, parse_mode),
    "variations": lambda value: _texts(value, check_variation),
    "devices": lambda value: _texts(value, check_device),
    "torch": lambda value: _text(value, _specifiers),
    "outcome": lambda value: _text(value, _check_outcome),
    "match": lambda value: _text(value, re.compile),
    "kinds": lambda value: _texts(value, _check_kind),
    "reason": _text,
    "issue": _text,
    "samples": _texts,
    "reviewed": _flag,
    "literal": _flag,
    "findings": lambda value: _texts(value, _check_title),
}
