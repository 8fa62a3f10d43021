"""The calls of one callable within one test: which to follow line by line, and which make a loop. No torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from compile_suite.sources.replay.calls import LOOP_LENGTH, SHORTEST_LOOP, Call, Loop

_FOLLOWED = 24  # the first calls; a gradcheck makes thousands
_FOLLOWED_FINGERPRINTS = 512  # and later ones that differ
_MOST_PLACES = 64


@dataclass
class _Run:
    calls: list[Call] = field(default_factory=list)
    values: set[bytes] = field(default_factory=set)


class Series:
    def __init__(self) -> None:
        self.count = 0
        self._digests: set[bytes] = set()
        self._runs: dict[object, _Run] = {}

    def follows(self, digest: bytes) -> bool:
        """Count the call, and say whether it may reach something that the earlier ones did not."""
        self.count += 1
        is_new = digest not in self._digests and len(self._digests) < _FOLLOWED_FINGERPRINTS
        if is_new:
            self._digests.add(digest)
        return is_new or self.count <= _FOLLOWED

    def extend_loop(self, place: object, call: Call, values: Callable[[], bytes], copied: Callable[[], Call]) -> None:
        """A loop is kept from its second turn, since most calls have none. Equal calls share one copy."""
        if (run := self._runs.get(place)) is None:
            if len(self._runs) < _MOST_PLACES:
                self._runs[place] = _Run()
        elif len(run.calls) < LOOP_LENGTH and not (run.calls and run.calls[-1].problem):
            equal = next((other for other in run.calls if other.digest == call.digest), None)
            run.calls.append(replace(equal, number=call.number) if equal else copied())
            run.values.add(values())

    def forget(self, place: object) -> None:
        self._runs.pop(place, None)

    def loops(self) -> Iterator[Loop]:
        for run in self._runs.values():
            if len(run.calls) >= SHORTEST_LOOP and not run.calls[-1].problem:
                yield Loop(tuple(run.calls), len(run.values) > 1)
