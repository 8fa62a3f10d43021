"""Which of a site's calls are checked, and which stay on disk to be replayed. No torch."""

from __future__ import annotations

from compile_suite.sources.script.spool import Record

DEFAULT_BUDGET = 10_000
_FIRST, _LAST = 3, 2
_SPREAD = 8  # past the budget one call in so many is checked, and half as many each time that the job doubles
_MOST_KEPT, _MOST_BYTES = 32, 8 << 30


class Budget:
    def __init__(self, calls: int) -> None:
        self._calls = calls
        self._sequences: set[tuple[int, ...]] = set()
        self.first: list[Record] = []  # the first calls, and the first with each sequence of graphs
        self.last: list[Record] = []
        self.put_off: list[Record] = []  # those of the last that have not been checked

    def take(self, record: Record) -> tuple[bool, list[Record]]:
        """Whether to check it now, and the calls that are no longer needed."""
        is_new = record.sequence not in self._sequences
        self._sequences.add(record.sequence)
        doublings = ((record.number - 1) // self._calls).bit_length()
        is_due = is_new or not doublings or record.number % (_SPREAD << doublings - 1) == 0
        self.put_off += [] if is_due else [record]
        has_room = len(self.first) < _MOST_KEPT and sum(it.size for it in self.first) < _MOST_BYTES
        if (is_new or record.number <= _FIRST) and has_room:
            self.first.append(record)
            return is_due, []
        self.last.append(record)
        self.last.sort(key=lambda it: it.number)
        dropped = [self.last.pop(0)] if len(self.last) > _LAST else []
        self.put_off = [it for it in self.put_off if it not in dropped]
        return is_due, dropped

    def kept(self) -> list[Record]:
        """Those that can be replayed, in their order."""
        good = (it for it in (*self.first, *self.last) if it.copy and it.has_ended and not (it.raised or it.problem))
        return sorted(good, key=lambda it: it.number)
