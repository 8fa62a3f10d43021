"""Recorded calls, and the few of them that a recorder holds on to. No torch."""

from __future__ import annotations

import bisect
import math
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from compile_suite.files.secrets import Secrets

Arc = tuple[int, int, int]  # a function's number, and a step between two lines, counted from its first

LOOP_LENGTH = 12  # enough to pass torch's recompile limit of 8
_ENOUGH_TURNS = 9  # that differ
_MOST_VALUES = 128  # of options, and of numbers
_MOST_WITNESSES = 512
_MOST_SPARE_BYTES = 16 << 20


class Target(NamedTuple):
    """Where the function is defined. No names means ``nn.Module.__call__``, and no module an instance's own method."""

    module: str
    names: tuple[str, ...]


class Reached(NamedTuple):
    """What a call covers, the most important first."""

    lines: frozenset[Arc] = frozenset()
    options: frozenset[int] = frozenset()
    numbers: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Call:
    test: str
    number: int  # among that test's calls of the callable
    target: Target
    device: str
    digest: bytes = b""  # of its fingerprint
    reached: Reached = field(default_factory=Reached)
    payload: bytes = b""  # in a loop, none means the objects of the call before, as that left them
    problem: str = ""  # why there is no payload
    is_spare: bool = False  # it is kept for its values, and not for what it reaches

    @property
    def name(self) -> tuple[str, int]:
        return self.test, self.number

    @property
    def lot(self) -> tuple[int, str, int]:
        """Its place in a sample that is even, and the same in every run."""
        return zlib.crc32(repr(self.name).encode(errors="replace")), *self.name

    @property
    def rank(self) -> tuple[bool, bytes, str, int]:
        return (bool(self.problem), self.digest, self.test, self.number)

    @property
    def witness(self) -> str:
        """Its test and its fingerprint, and the way that it took through the package, as short checksums."""
        way = sum(hash(arc) for arc in self.reached.lines)  # the hash of integers is the same in every process
        return f"{zlib.crc32(self.test.encode(errors='replace')) >> 8:06x}{self.digest[:2].hex()}:{way % 0xFFFF:04x}"


@dataclass(frozen=True)
class Loop:
    """Calls that one test made from one place, in their order."""

    calls: tuple[Call, ...]
    values_vary: bool

    @property
    def rank(self) -> tuple[int, str, int]:
        return (
            -min(len({call.digest for call in self.calls}), _ENOUGH_TURNS),
            self.calls[0].test,
            self.calls[0].number,
        )


class Caps(NamedTuple):
    """For each callable."""

    most: int = 16  # calls that each reach something new
    least: int = 4  # other shapes fill up to this many
    calls: int = 1000  # in all
    is_given: bool = False  # by the user, who then gets so many whatever they cost

    @staticmethod
    def given(calls: int) -> Caps:
        return Caps(calls, calls, calls, is_given=True)


@dataclass
class Spares:
    """The calls with the lowest lots, as many as the caps allow. That does not depend on their order either."""

    caps: Caps
    calls: list[Call] = field(default_factory=list)  # by their lots
    _first_left_out: tuple[Any, ...] = (math.inf,)
    _size: int = 0

    def wants(self, call: Call) -> bool:
        return call.lot < self._first_left_out

    def offer(self, call: Call) -> None:
        if self.wants(call):
            bisect.insort(self.calls, call, key=lambda it: it.lot)
            self._size += len(call.payload)
            self._trim()

    def merge(self, other: Spares) -> None:
        self._first_left_out = min(self._first_left_out, other._first_left_out)
        self._trim()
        for call in other.calls:
            self.offer(call)

    def _trim(self) -> None:
        def is_over() -> bool:
            return len(self.calls) > self.caps.calls or (self._size > _MOST_SPARE_BYTES and not self.caps.is_given)

        while self.calls and (is_over() or not self.wants(self.calls[-1])):
            dropped = self.calls.pop()
            self._size, self._first_left_out = self._size - len(dropped.payload), min(self._first_left_out, dropped.lot)


@dataclass
class Pool:
    """The candidates of one callable.

    For each line, option, class of number and fingerprint, it holds the call of the lowest rank that has it. A minimum
    does not depend on the order of the calls, so any number of workers ends with the same pool. And its size depends on
    the code and its options, not on the number of tests.
    """

    caps: Caps
    seen: int = 0
    witnesses: set[str] = field(default_factory=set)
    loops: dict[bool, Loop] = field(default_factory=dict)  # the best whose values vary, and the best whose do not
    _best: tuple[dict[Any, Call], ...] = field(default_factory=lambda: ({}, {}, {}, {}))

    def __post_init__(self) -> None:
        self.spares = Spares(self.caps)

    def calls(self) -> list[Call]:
        distinct = {id(call): call for table in self._best for call in table.values()}
        return sorted(distinct.values(), key=lambda call: call.rank)

    def wants(self, call: Call) -> bool:
        return any(self._wins(call))

    def offer(self, call: Call) -> None:
        for table, feature, most in list(self._wins(call)):
            table[feature] = call
            if most and len(table) > most:
                del table[max(table)]

    def _wins(self, call: Call) -> Iterator[tuple[dict[Any, Call], Any, int]]:
        rank = call.rank
        caps = (0, _MOST_VALUES, _MOST_VALUES, self.caps.least)
        for table, features, most in zip(self._best, (*call.reached, [rank[:2]]), caps, strict=True):
            last = max(table) if most and len(table) >= most else None
            for feature in features:
                if rank < holder.rank if (holder := table.get(feature)) else last is None or feature < last:
                    yield table, feature, most

    def offer_loop(self, loop: Loop) -> None:
        self.loops[loop.values_vary] = min(self.loops.get(loop.values_vary, loop), loop, key=lambda loop: loop.rank)

    def has_better_loop(self, test: str) -> bool:
        """Than any whose values vary that this test could make."""
        return True in self.loops and self.loops[True].rank < (-_ENOUGH_TURNS, test, 0)

    def note(self, *witnesses: str) -> None:
        self.witnesses.update(witnesses)
        if len(self.witnesses) > 2 * _MOST_WITNESSES:
            self.witnesses = set(self.first_witnesses())

    def first_witnesses(self) -> list[str]:
        return sorted(self.witnesses)[:_MOST_WITNESSES]

    def merge(self, other: Pool) -> None:
        self.seen += other.seen
        self.note(*other.witnesses)
        self.spares.merge(other.spares)
        for call in other.calls():
            self.offer(call)
        for loop in other.loops.values():
            self.offer_loop(loop)


@dataclass
class Recorded:
    caps: Caps
    pools: dict[str, Pool] = field(default_factory=dict)
    not_recorded: Counter[str] = field(default_factory=Counter)
    public: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)  # by a test
    reached: set[str] = field(default_factory=set)  # by anything
    without_tensors: set[str] = field(default_factory=set)
    excluded: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)
    places: dict[int, tuple[str, int]] = field(default_factory=dict)  # of each function, by its number
    sources: dict[int, tuple[str, ...]] = field(default_factory=dict)  # and checksums of the code behind it
    path: list[str] = field(default_factory=list)
    secrets: Secrets = field(default_factory=dict)  # among the variables that the tests have had

    def pool(self, name: str) -> Pool:
        if name not in self.pools:
            self.pools[name] = Pool(self.caps)
        return self.pools[name]

    def names(self) -> list[str]:
        return sorted(name for name, pool in self.pools.items() if pool.calls())

    def merge(self, other: Recorded) -> None:
        for name, pool in other.pools.items():
            self.pool(name).merge(pool)
        self.not_recorded += other.not_recorded
        sets = ("public", "called", "reached", "without_tensors", "excluded", "modules", "imported")
        for collection in (*sets, "places", "sources", "secrets"):
            getattr(self, collection).update(getattr(other, collection))
        self.path = list(dict.fromkeys(self.path + other.path))
