"""The text form of one scenario's baseline. docs/reference/baselines.md describes it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from compile_suite.files.text import read_lines
from compile_suite.model import Outcome, Policy, Refusal, Result
from compile_suite.model.errors import unknown
from compile_suite.model.variation import check_variation, column_name, variation_order
from compile_suite.modes import mode_named, mode_order, parse_mode

FORMAT = 1
ENVIRONMENT = re.compile(r"([a-z][a-z0-9_]*)@(\d+)\.(\d+)")
_KEYS = (
    "outcome",
    "limit",
    "observed",
    "graphs",
    "forward",
    "backward",
    "recompiles",
    "break",
    "escaped",
    "extern",
    "tests",
    "code",
)

Body = tuple[str, ...]


class Key(NamedTuple):
    variant: str
    mode: str
    environment: str
    variation: str = ""


class Records(dict[Key, Body]):
    """Those of one file, which can be thousands. They do not change once they have been searched."""

    def __init__(self, records: Mapping[Key, Body] | None = None) -> None:
        super().__init__(records or {})
        self._groups: dict[object, dict[Any, list[Key]]] = {}

    def grouped(self, by: Callable[[Key], object]) -> dict[Any, list[Key]]:
        if by not in self._groups:
            groups = self._groups[by] = {}
            for key in self:
                groups.setdefault(by(key), []).append(key)
        return self._groups[by]

    def of_program(self, key: Key) -> list[Key]:
        return self.grouped(_program).get(_program(key), [])

    def environments(self, variation: str) -> set[str]:
        return {environment for varied, environment in self.grouped(_column) if varied == variation}


def _program(key: Key) -> tuple[str, str]:
    return (key.variant, key.variation)


def _column(key: Key) -> tuple[str, str]:
    return (key.variation, key.environment)


@dataclass
class Baseline:
    records: dict[Key, Body] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    lines: dict[Key, int] = field(default_factory=dict)


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text).strip()


def key_of(result: Result, policy: Policy = Policy.BASELINE) -> Key:
    variant = result.scenario if policy is Policy.GAPS else result.variant  # all gaps share one file
    return Key(_one_line(re.sub(r"^ | $", r"\\x20", variant)), result.mode, result.environment, result.variation)


def body_of(result: Result, policy: Policy) -> Body:
    """The structure that a cell showed. Nothing in it depends on values, paths or line numbers."""
    facts: list[tuple[str, object]] = [("outcome", result.outcome), *(("limit", name) for name in result.limits)]
    if result.outcome.agrees:
        breaks = sorted(f"{found.id or found.reason} in {found.function}" for found in result.breaks)
        escaped = ("escaped", " ".join(name.removeprefix("aten::") for name in result.escaped_ops))
        if policy is Policy.RATCHET:  # the rest depends on which tests supplied the calls
            facts += [("break", found) for found in breaks]
        elif policy is Policy.GAPS:
            facts.append(escaped)
        else:
            facts += [
                ("observed", ", ".join(result.observed)),
                ("graphs", str(result.graphs) if mode_named(result.mode).compiles else ""),
                ("forward", result.forward_graphs),
                ("backward", result.backward_graphs),
                ("recompiles", len(result.recompiles)),
                *(("break", found) for found in breaks),
                escaped,
                ("extern", " ".join(name.removeprefix("aten::") for name in result.extern_ops)),
            ]
    if policy is Policy.RATCHET and result.sample:
        facts += [("tests", " ".join(result.sample.tests)), ("code", " ".join(result.sample.code))]
    return tuple(_on_any_python(f"{name}: {_one_line(str(value))}") for name, value in facts if value)


def _on_any_python(fact: str) -> str:
    """On Python 3.10, Dynamo has another number for an error that leaves a ``with`` block."""
    return fact.replace("break: gb0089 ", "break: gb0088 ")


def environment_order(environment: str) -> tuple[str, int, int]:
    match = ENVIRONMENT.fullmatch(environment)
    return (match[1], int(match[2]), int(match[3])) if match else (environment, 0, 0)


def distance_between(environment: str, other: str) -> tuple[bool, int, str]:
    """The same device before another, then the closest release."""
    (device, major, minor), (other_device, other_major, other_minor) = map(environment_order, (environment, other))
    return (other_device != device, abs((major - other_major) * 100 + minor - other_minor), other)


def read_baseline(path: Path) -> Baseline:
    baseline, variant = Baseline(), ""
    section: list[Key] = []
    for number, line in enumerate(map(str.strip, read_lines(path)), 1):
        name, _, value = (part.strip() for part in line.partition(":"))
        try:
            if line.startswith("#"):
                baseline.comments.append(line)
            elif line.startswith("["):
                section = _section(line, variant, baseline)
                baseline.lines.update(dict.fromkeys(section, number))
            elif name == "format":
                if value != str(FORMAT):
                    raise Refusal(f"this file has format {value}, and this release reads format {FORMAT}")
            elif name == "variant":
                variant, section = value, []
            elif line:
                _check_fact(name, value, section)
                for key in section:
                    baseline.records[key] += (_on_any_python(f"{name}: {value}"),)
        except Refusal as refusal:
            raise Refusal(f"{path}:{number}: {refusal}") from None
    return baseline


def _section(line: str, variant: str, baseline: Baseline) -> list[Key]:
    header = re.fullmatch(r"\[([^\]]*)\](.+)", line)
    if not header:
        raise Refusal("a section begins like '[dynamo] cpu@2.13'")
    mode, *varied = (word.strip() for word in header[1].split("+"))
    keys = [
        Key(variant, parse_mode(mode).name, environment, variation)
        for variation in [*map(check_variation, varied)] or [""]
        for environment in header[2].split()
    ]
    for key in keys:
        if not ENVIRONMENT.fullmatch(key.environment):
            raise Refusal(f"{key.environment!r} is not an environment such as cpu@2.13")
        if key in baseline.records:
            raise Refusal(f"[{column_name(key.mode, key.variation)}] {key.environment} is recorded twice")
        baseline.records[key] = ()
    return keys


def _check_fact(name: str, value: str, section: list[Key]) -> None:
    if name not in _KEYS:
        raise Refusal(unknown("key", name, _KEYS))
    if not section:
        raise Refusal(f"{name!r} stands outside a section such as '[dynamo] cpu@2.13'")
    if name == "outcome" and value not in map(str, Outcome):
        raise Refusal(unknown("outcome", value, map(str, Outcome)))


def format_baseline(baseline: Baseline) -> str:
    """Environments with equal records share a section, and then so do variations with equal sections."""

    def order(key: Key) -> tuple[object, ...]:
        return (key.variant, variation_order(key.variation), mode_order(key.mode), environment_order(key.environment))

    environments: dict[tuple[Key, Body], list[str]] = defaultdict(list)
    for key in sorted(baseline.records, key=order):
        environments[key._replace(environment=""), baseline.records[key]].append(key.environment)
    sections: dict[tuple[str, str, bool, str, Body], list[str]] = defaultdict(list)
    for (key, body), names in environments.items():
        sections[key.variant, key.mode, bool(key.variation), " ".join(names), body].append(key.variation)
    lines, current = [*baseline.comments, f"format: {FORMAT}"], ""
    for (variant, mode, _, where, body), variations in sections.items():
        if variant != current:
            lines += ["", f"variant: {variant}"]
            current = variant
        lines += ["", f"[{column_name(mode, '+'.join(variations))}] {where}", *(f"  {line}" for line in body)]
    return "\n".join(lines) + "\n"
