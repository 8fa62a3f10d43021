"""One cell of a script's site, as far as its calls have been checked. No torch."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from compile_suite.execution.conclusion import conclude
from compile_suite.execution.jobs import Recording
from compile_suite.model import Evidence, Mode, Result
from compile_suite.model.comparison import MARGIN, MOST_DIFFERENCES, Comparison, Excuse, Gap, first_of
from compile_suite.model.delegation import note_delegation

_REMEMBERED = 16


class Column:
    def __init__(self, mode: Mode, counted: str = "the calls") -> None:
        self.mode, self._counted = mode, counted
        self.red: Result | None = None  # its first failure, after which it takes no more calls
        self.graphs: set[int] = set()
        self.noise: dict[str, list[Gap]] = defaultdict(list)
        self.left_out: frozenset[str] = frozenset()  # paths
        self._tolerated: dict[str, list[Gap]] = {}  # the latest, within the tolerance
        self._seen = Recording()
        self._uncompared: dict[str, set[str]] = defaultdict(set)  # for each reason, the paths
        self._notes: dict[str, None] = {}
        self._excuses: dict[str, None] = {}
        self._arbitrated = self._beyond_tolerance = 0  # calls

    @property
    def calls(self) -> int:
        return self._seen.calls

    def add(self, evidence: Evidence, sequence: Sequence[int]) -> None:
        own = self._seen.evidence
        self.graphs.update(sequence)
        own.graphs, own.uses_inductor = len(self.graphs), evidence.uses_inductor
        own.recompile_limit_hit |= evidence.recompile_limit_hit
        own.breaks += [found for found in evidence.breaks if found not in own.breaks]
        own.recompiles += evidence.recompiles
        for receiver in evidence.delegated_to:
            note_delegation(own, receiver, evidence.delegated_ops)
        own.escaped_ops = sorted({*own.escaped_ops, *evidence.escaped_ops})

    def count(self, eager: Recording, comparison: Comparison) -> None:
        """A call that agrees. One that raises in both is none that was compared."""
        seen, own = self._seen, self._seen.comparison.differences
        if not eager.unexpected:
            seen.calls, seen.backwards = seen.calls + 1, seen.backwards + eager.backwards
        seen.observed = seen.observed or eager.observed
        said = {found.subject for found in own}
        own += [found for found in comparison.differences if not found.red and found.subject not in said]
        del own[MOST_DIFFERENCES:]
        for why, paths in comparison.uncompared.items():
            self._uncompared[why].update(paths)
        self._beyond_tolerance += bool(comparison.gaps)

    def accept_as_rounding(self, comparison: Comparison, excuses: Iterable[str]) -> None:
        self._excuses.update(dict.fromkeys(excuses))
        self._arbitrated += bool(comparison.gaps)
        for path, gap in comparison.gaps.items():
            self.noise[path].append(gap)

    def note_tolerated(self, comparison: Comparison) -> None:
        """Rounding that stays just inside the tolerance will leave it some day, and is then no news."""
        for path, gap in comparison.tolerated.items():
            if math.isfinite(gap.relative_rms):
                self._tolerated[path] = [*self._tolerated.get(path, [])[1 - _REMEMBERED :], gap]

    @property
    def known_gaps(self) -> dict[str, list[Gap]]:
        return {
            path: [*self.noise.get(path, ()), *self._tolerated.get(path, ())] for path in self.noise | self._tolerated
        }

    def leave_out(self, paths: frozenset[str], why: str) -> None:
        if new := paths - self.left_out:
            self.left_out |= new
            self._uncompared[why] |= new

    def note(self, *notes: str) -> None:
        self._notes.update(dict.fromkeys(notes))

    def conclude(self, result: Result) -> None:
        conclude(result, self.mode, self._seen, ())
        gaps = (f"not compared: {first_of(_outermost(it), 1)}, since {why}" for why, it in self._uncompared.items())
        result.leave_unchecked(*self._notes, *gaps)
        if self._arbitrated:
            result.excuses = [*self._excuses] or [Excuse.NOISE.value]
            result.notes.append(
                f"accepted as {' or '.join(result.excuses)}: {self._arbitrated} of {self._counted} by the "
                f"float64 rule, and {self._beyond_tolerance - self._arbitrated} more that differ at most {MARGIN} "
                "times as much as those"
            )
        elif self._beyond_tolerance:
            result.excuses = [Excuse.NOISE.value]
            result.notes.append(
                f"accepted as rounding noise: {self._beyond_tolerance} of {self._counted}, which differ at most "
                f"{MARGIN} times as much as earlier ones that were within the tolerance"
            )


def _outermost(paths: Iterable[str]) -> list[str]:
    """The shortest first."""
    found: list[str] = []
    for path in sorted(paths):
        found += [] if found and path.startswith((f"{found[-1]}.", f"{found[-1]}[")) else [path]
    return sorted(found, key=len)
