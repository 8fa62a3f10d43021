"""Finds baselines and xfail entries whose scenario is gone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from compile_suite.expectations.baseline_file import key_of, read_baseline
from compile_suite.expectations.baselines import RATCHETS, relative_path
from compile_suite.expectations.xfails import read_xfails
from compile_suite.model import Outcome, Policy, Result, patterns


def stale_entries(folder: Path, scenarios: list[str], torch: str, is_callable: Callable[[str], bool]) -> Iterator[str]:
    """Variants may come from torch itself, so they are held only against records of the installed release."""
    variants: dict[Path, set[str]] = defaultdict(set)
    for scenario in scenarios:
        cell = Result(scenario=scenario, mode="eager", device="cpu", torch=torch, outcome=Outcome.PASS)
        variants[folder / relative_path(cell.function, Policy.BASELINE)].add(key_of(cell).variant)
    for path in sorted(folder.rglob("*.expect")):
        baseline = read_baseline(path)
        if path in variants:
            current = [key for key in baseline.records if f"{torch}.".startswith(f"{key.environment.split('@')[1]}.")]
            gone = {key.variant: baseline.lines[key] for key in reversed(current) if key.variant not in variants[path]}
            yield from (f"{path}:{line}: the variant [{variant}] is gone" for variant, line in sorted(gone.items()))
        elif path.parent != folder / RATCHETS or not is_callable(path.stem):
            yield f"{path}:1: no scenario has this baseline"
    for entry in read_xfails(folder):
        for pattern in entry.scenarios:
            scope = pattern if entry.covers_release(torch) else pattern.partition("[")[0]
            owner = pattern.partition("*")[0].rpartition(".")[0] if "*" in pattern else pattern
            replayed = "/" not in pattern and is_callable(owner)
            if not replayed and not any(patterns.matches(scope, scenario) for scenario in scenarios):
                yield f"{entry.place}: no scenario matches {pattern!r}"
