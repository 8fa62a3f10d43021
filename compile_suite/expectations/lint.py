"""Finds baselines and xfail entries whose scenario is gone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from compile_suite.expectations.baseline_file import key_of, read_baseline
from compile_suite.expectations.baselines import RATCHETS, relative_path
from compile_suite.expectations.xfails import read_xfails
from compile_suite.model import Outcome, Policy, Result, patterns
from compile_suite.model.samples import CONFORMANCE_TIERS

_CONFORMANCE = re.compile(rf"({'|'.join(CONFORMANCE_TIERS)})\*?/")


def stale_entries(folder: Path, scenarios: list[str], torch: str, is_callable: Callable[[str], bool]) -> Iterator[str]:
    """Variants may come from torch itself, so they are held only against records of the installed release."""
    variants: dict[Path, set[str]] = defaultdict(set)
    for scenario in scenarios:
        cell = Result(scenario=scenario, mode="eager", device="cpu", torch=torch, outcome=Outcome.PASS)
        variants[folder / relative_path(cell.function, Policy.BASELINE)].add(key_of(cell).variant)
    variants[folder / relative_path("", Policy.GAPS)] = {*scenarios}
    for path in sorted(folder.rglob("*.expect")):
        baseline = read_baseline(path)
        if path in variants:
            current = [key for key in baseline.records if f"{torch}.".startswith(f"{key.environment.split('@')[1]}.")]
            gone = {key.variant: baseline.lines[key] for key in reversed(current) if key.variant not in variants[path]}
            yield from (f"{path}:{line}: the variant [{variant}] is gone" for variant, line in sorted(gone.items()))
        elif path.parent != folder / RATCHETS or not is_callable(path.stem):
            yield f"{path}:1: no scenario has this baseline"
    scopes = [
        (entry, pattern, pattern if entry.covers_release(torch) else pattern.partition("[")[0])
        for entry in read_xfails(folder)
        for pattern in entry.scenarios
        if entry.covers_release(torch) or not _CONFORMANCE.match(pattern)  # whose very rows come from torch
    ]
    index = patterns.PatternIndex[str]()
    for _, _, scope in scopes:
        index.add(scope, scope)
    used = {scope for scenario in scenarios for scope in index.may_match(scenario) if patterns.matches(scope, scenario)}
    for entry, pattern, scope in scopes:
        owner = pattern.partition("*")[0].rpartition(".")[0] if "*" in pattern else pattern
        if scope not in used and ("/" in pattern or not is_callable(owner)):
            yield f"{entry.place}: no scenario matches {pattern!r}"
