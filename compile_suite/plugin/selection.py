"""What a process learned by collecting. Under xdist only the workers collect, and they send this to the controller."""

from __future__ import annotations

import difflib
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pytest

from compile_suite.model import patterns


@dataclass
class Selection:
    refusals: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # patterns that are left for replay to match
    deals: dict[str, str] = field(default_factory=dict)  # by mode
    torch: str = ""


SELECTION = pytest.StashKey[Selection]()


def unmatched(wanted: Iterable[str], names: Sequence[str]) -> list[str]:
    return [pattern for pattern in wanted if not any(patterns.matches(pattern, name) for name in names)]


def no_match(pattern: str, names: Iterable[str]) -> str:
    functions = sorted({name.partition("[")[0] for name in names})
    close = [name for name in functions if name.endswith(f"/{pattern}")]
    close = close or difflib.get_close_matches(pattern, functions, n=1)
    return f"no scenario matches {pattern!r}" + (f"; did you mean {close[0]!r}?" if close else "")


def deals(cells: Iterable[tuple[str, str, int]]) -> dict[str, str]:
    """From each cell's mode, scenario and shard, a digest for each mode on which all the shards of a run agree."""
    by_mode = defaultdict(set)
    for mode, scenario, shard in cells:
        by_mode[mode].add((scenario, shard))
    return {
        mode: hashlib.sha256(json.dumps(sorted(dealt)).encode()).hexdigest()[:16] for mode, dealt in by_mode.items()
    }
