"""The text form of one scenario's baseline. docs/baselines.md describes it."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from compile_suite.files.text import read_lines
from compile_suite.model import Outcome, Policy, Refusal, Result
from compile_suite.model.errors import unknown
from compile_suite.model.variation import PLAIN, check_variation, column_name, variation_order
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
    variation: str = PLAIN

    @property
    def program(self) -> tuple[str, str]:
        return (self.variant, self.variation)


@dataclass
class Baseline:
    records: dict[Key, Body] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    lines: dict[Key, int] = field(default_factory=dict)


def _one_line(text: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text).strip()


def key_of(result: Result) -> Key:
    return Key(_one_line(re.sub(r"^ | $", r"\\x20", result.variant)), result.mode, result.environment, result.variation)


def body_of(result: Result, policy: Policy) -> Body:
    """The structure that a cell showed. Nothing in it depends on values, paths or line numbers."""
    facts: list[tuple[str, object]] = [("outcome", result.outcome), *(("limit", name) for name in result.limits)]
    if result.outcome.agrees:
        breaks = sorted(f"{found.id or found.reason} in {found.function}" for found in result.breaks)
        if policy is Policy.RATCHET:  # the rest depends on which tests supplied the calls
            facts += [("break", found) for found in breaks]
        else:
            facts += [
                ("observed", ", ".join(result.observed)),
                ("graphs", str(result.graphs) if mode_named(result.mode).compiles else ""),
                ("forward", result.forward_graphs),
                ("backward", result.backward_graphs),
                ("recompiles", len(result.recompiles)),
                *(("break", found) for found in breaks),
                ("escaped", " ".join(name.removeprefix("aten::") for name in result.escaped_ops)),
                ("extern", " ".join(name.removeprefix("aten::") for name in result.extern_ops)),
            ]
    if policy is Policy.RATCHET and result.sample:
        facts += [("tests", " ".join(result.sample.tests)), ("code", " ".join(result.sample.code))]
    return tuple(f"{name}: {_one_line(str(value))}" for name, value in facts if value)


def environment_order(environment: str) -> tuple[str, int, int]:
    match = ENVIRONMENT.fullmatch(environment)
    return (match[1], int(match[2]), int(match[3])) if match else (environment, 0, 0)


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
                    baseline.records[key] += (f"{name}: {value}",)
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
        for variation in [*map(check_variation, varied)] or [PLAIN]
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
