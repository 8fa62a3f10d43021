"""Recorded calls, and the rule that chooses which to keep. No torch.

The choice depends on the calls alone, not on their order, so any number of workers keeps the same ones.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

Rank = tuple[bool, bytes]  # whether the call is too large, and the digest of its fingerprint


class Target(NamedTuple):
    """Where the function is defined. No names means ``nn.Module.__call__``."""

    module: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Call:
    test: str
    target: Target
    device: str
    payload: bytes = b""
    problem: str = ""  # why there is no payload


@dataclass
class Recorded:
    limit: int
    calls: dict[str, dict[Rank, Call]] = field(default_factory=dict)
    seen: int = 0
    not_recorded: Counter[str] = field(default_factory=Counter)
    public: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # by a test
    reached: set[str] = field(default_factory=set)  # by anything
    without_tensors: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    path: list[str] = field(default_factory=list)

    def wants(self, name: str, rank: Rank, test: str) -> bool:
        kept = self.calls.get(name, {})
        if rank in kept:
            return test < kept[rank].test
        return len(kept) < self.limit or rank < max(kept)

    def keep(self, name: str, rank: Rank, call: Call) -> None:
        if self.wants(name, rank, call.test):
            kept = self.calls.setdefault(name, {})
            kept[rank] = call
            if len(kept) > self.limit:
                del kept[max(kept)]

    def merge(self, other: Recorded) -> None:
        for name, kept in other.calls.items():
            for rank, call in kept.items():
                self.keep(name, rank, call)
        self.seen += other.seen
        self.not_recorded += other.not_recorded
        for names in ("public", "called", "reached", "without_tensors", "modules", "imported"):
            getattr(self, names).update(getattr(other, names))
        self.path = list(dict.fromkeys(self.path + other.path))
