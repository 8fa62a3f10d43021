"""Which causes the catalog's xfail entries and the user's already know. No torch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from compile_suite.expectations.xfails import Xfail, XfailList
from compile_suite.hunting.causes import Cause
from compile_suite.shrinking.trials import Trial


class Known:
    def __init__(self, entries: Sequence[Xfail]) -> None:
        self._titled = [(Cause.titled(title), entry) for entry in entries for title in entry.findings]
        self._entries = XfailList(entries)

    def entry_for(self, cause: Cause, trial: Trial) -> Xfail | None:
        named = (entry for it, entry in self._titled if entry.applies_to(trial.result) and it.explains(cause))
        return next(named, None) or next(self._of_its_operator(cause, trial), None)

    def _of_its_operator(self, cause: Cause, trial: Trial) -> Iterator[Xfail]:
        """A failure that needs one operator and no more is that of the operator's cell, if it reads alike."""
        listing, forms = trial.listing, trial.prepared.forms
        for operator in cause.labels if len(cause.labels) == 1 else ():
            used = [name for step in listing.steps if step.operator == operator for name in (*step.uses, step.name)]
            dtype = next((forms[name].dtype for name in used if name in forms and forms[name].dtype), "")
            for tier in ("ops", "ops-full"):
                cell = replace(trial.result, scenario=f"{tier}/{operator}[{dtype.removeprefix('torch.')}]")
                yield from (it for it in self._entries.covering(cell) if replace(it, samples=()).explains(cell))
