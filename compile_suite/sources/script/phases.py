"""Which of a site's calls to keep, so that a few of them cover the phases of a long run."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict
from collections.abc import Callable

from compile_suite.recording.fingerprint import Fingerprint

_FIRST_CALLS = 3
_ALWAYS_DEEP = 64  # calls of one callable; after those, its state is looked at only now and then
_DEEP_EVERY = 8
_MOST_REMEMBERED = 4096
LATER_KEPT = 2


class Reason(enum.Enum):
    """Each has a budget of calls. Those for shapes and values are enough to pass torch's recompile limit of 8."""

    CALLABLE = ("other callables", 48)
    PHASE = ("other modes, dtypes or flags", 16)
    VALUES = ("other Python values", 12)
    SHAPES = ("other shapes", 12)
    FIRST = ("first steps", _FIRST_CALLS)
    LATER = ("later steps", 64)


class Phases:
    def __init__(self) -> None:
        self.over_budget: set[Reason] = set()
        self._spent: Counter[Reason] = Counter()
        self._known: dict[Reason, set[object]] = defaultdict(set)
        self._calls: Counter[int] = Counter()  # of each callable
        self._phase: object = None
        self._arguments: dict[int, bytes] = {}

    def reason_to_keep(
        self, number: int, identity: int, arguments: Fingerprint, with_state: Callable[[], Fingerprint]
    ) -> Reason | None:
        """A phase counts as new also when it follows another one than before, as training does after evaluation."""
        if len(self._calls) > _MOST_REMEMBERED:  # a script that compiles a new closure at each step
            self._calls.clear()
            self._arguments.clear()
        self._calls[identity] += 1
        turn, digest = self._calls[identity], arguments.digest()
        is_later = number >= 2 * _FIRST_CALLS and number.bit_count() == 1
        unchanged = self._arguments.get(identity) == digest
        self._arguments[identity] = digest
        if unchanged and turn > _ALWAYS_DEEP and turn % _DEEP_EVERY and not is_later:
            return None
        whole = with_state()
        before, self._phase = self._phase, whole.kinds_digest()
        features: dict[Reason, object] = {
            Reason.CALLABLE: identity,
            Reason.PHASE: (before, self._phase) if before != self._phase else None,
            Reason.VALUES: whole.values_digest(),
            Reason.SHAPES: whole.shapes_digest(),
            Reason.FIRST: number if number <= _FIRST_CALLS else None,
            Reason.LATER: number if is_later else None,
        }
        new = [reason for reason, feature in features.items() if feature and feature not in self._known[reason]]
        if not (chosen := next((reason for reason in new if self._spent[reason] < reason.value[1]), None)):
            self.over_budget.update(new)
            return None
        self._spent[chosen] += 1
        for reason, feature in features.items():
            self._known[reason].add(feature)
        return chosen
