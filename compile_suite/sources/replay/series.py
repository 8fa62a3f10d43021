"""The calls of one callable within one test: which to follow line by line, and which make a loop. No torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from compile_suite.sources.replay.calls import LOOP_LENGTH, Call, Loop

if TYPE_CHECKING:
    from compile_suite.recording.fingerprint import Fingerprint

SHORTEST_LOOP = 10
_FOLLOWED = 24  # calls that are alike; a gradcheck makes thousands
_FOLLOWED_WITH_STATE = 4  # where they have much of it, as an optimizer's steps do
_MOST_FORMS = 512
_MOST_PLACES = 64
_MOST_OPTIONS = 3  # sets of flags, names, dtypes and ranks in a caller's loop; more make it a test's sweep


@dataclass
class _Run:
    turns: int = 0
    calls: list[Call] = field(default_factory=list)
    values: set[bytes] = field(default_factory=set)
    options: set[bytes] = field(default_factory=set)


class Series:
    def __init__(self) -> None:
        self.count = 0
        self._forms: set[bytes] = set()
        self._runs: dict[object, _Run] = {}

    def follows(self, form: bytes, is_stateful: bool) -> bool:
        """Count the call, and say whether it may reach something that the earlier ones did not."""
        self.count += 1
        is_new = form not in self._forms and len(self._forms) < _MOST_FORMS
        if is_new:
            self._forms.add(form)
        return is_new or self.count <= (_FOLLOWED_WITH_STATE if is_stateful else _FOLLOWED)

    def extend_loop(self, place: object, call: Call, form: Fingerprint, copied: Callable[[], Call]) -> None:
        """Most calls begin no loop. So a small one is copied from its second turn, and others once the loop is sure."""
        if place not in self._runs and len(self._runs) == _MOST_PLACES:
            return
        run = self._runs.setdefault(place, _Run())
        run.turns += 1
        has_room = len(run.calls) < LOOP_LENGTH and not (run.calls and run.calls[-1].problem)
        if has_room and run.turns >= (2 if form.is_small else SHORTEST_LOOP):
            equal = next((other for other in run.calls if other.digest == call.digest), None)
            run.calls.append(replace(equal, number=call.number) if equal else copied())
            run.values.add(form.values_digest())
            run.options.add(form.kinds_digest())

    def forget(self, place: object) -> None:
        self._runs.pop(place, None)

    def loops(self) -> Iterator[Loop]:
        """The turns that were not copied are made up for at the end, by calls that go on from the last copy."""
        for run in self._runs.values():
            if run.turns >= SHORTEST_LOOP and len(run.options) <= _MOST_OPTIONS and not run.calls[-1].problem:
                more = [replace(run.calls[-1], payload=b"")] * (min(run.turns, LOOP_LENGTH) - len(run.calls))
                yield Loop((*run.calls, *more), len(run.values) > 1)
