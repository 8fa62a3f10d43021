"""Takes a failing program down to its cause, and stops as soon as that is one which was seen before. No torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from compile_suite.hunting.causes import VARYING, Cause
from compile_suite.hunting.programs import PLAIN, labels_of
from compile_suite.shrinking.listing import Listing, Sizes, Step
from compile_suite.shrinking.reducer import Reducer
from compile_suite.shrinking.trials import Proposal, Trial, Trials


class _Recognised(Exception):
    pass


class Triage:
    """Most failures of a long hunt repeat an earlier one, so the earlier causes are tried before any search."""

    def __init__(self, trials: Trials, start: Trial, seen: Callable[[], list[Cause]]) -> None:
        self._seen = seen
        self._reducer = Reducer(trials, start, self._stop_if_seen)

    def run(self) -> Trial:
        reducer = self._reducer
        try:
            self._stop_if_seen(reducer.best)
            reducer.adopt(self._as_seen_before())
            reducer.drop_steps()
            reducer.simplify()
            while reducer.adopt(self._plainer()):
                reducer.drop_steps()
            reducer.simplify()
            reducer.shrink_inputs()
        except _Recognised:
            pass
        return reducer.best

    def _stop_if_seen(self, trial: Trial) -> None:
        """A larger program may hold a known cause and fail for another, so nothing but that cause may be left."""
        cause = Cause.of(trial)
        if any(it.explains(cause) and (it.is_told_by_symptom or it == cause) for it in self._seen()):
            raise _Recognised

    def _as_seen_before(self) -> Iterator[Proposal]:
        best = self._reducer.best
        now, listing, last = Cause.of(best), best.listing, best.result.call or len(best.listing.calls)
        for cause in self._seen():
            if cause.symptom == now.symptom and cause.operators and cause.labels <= now.labels:
                part = listing.keeping([it.name for it in listing.steps if labels_of(it) <= cause.labels | PLAIN])
                once = replace(part, calls=listing.calls[last - 1 : last], sizes=Sizes.STATIC)
                yield Proposal(part if VARYING in cause.labels else once)

    def _plainer(self) -> Iterator[Proposal]:
        """A step that any other would do for must not be taken for the cause."""
        listing = self._reducer.best.listing
        if self._reducer.best.symptom.is_hang:
            return
        for index, step in enumerate(listing.steps):
            if step.blocks:
                yield _with(listing, index, replace(step, blocks=()))
            for plainer in getattr(step, "plainer", ()) if labels_of(replace(step, blocks=())) - PLAIN else ():
                yield _with(listing, index, replace(plainer, blocks=step.blocks))


def _with(listing: Listing, index: int, step: Step) -> Proposal:
    return Proposal(replace(listing, steps=(*listing.steps[:index], step, *listing.steps[index + 1 :])))
