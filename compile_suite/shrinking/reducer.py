"""Makes a failing listing smaller. No torch."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from compile_suite.model import Kind
from compile_suite.model.outcome import NUMBERS
from compile_suite.shrinking.dependence import Dependence, names_in
from compile_suite.shrinking.listing import Listing, Sizes, Step
from compile_suite.shrinking.prepared import Cut, Edit
from compile_suite.shrinking.trials import Proposal, Trial, Trials

Item = TypeVar("Item")

_FEW_STEPS = 4
_WIDEST_CONE = 16
_FEW_ELEMENTS = 24


class Reducer:
    """``best`` always fails as the original did, so the work can end at any moment.

    A candidate costs about as much as it has steps, so the search first finds the place with few large ones, and only
    then tries steps one by one. The number of large candidates grows with the logarithm of the program's length.

    A dropped step is replaced by the value that eager gave it. So a part of the program can be tried alone, on the
    numbers that it really met, and a fault of one part never hides or fakes that of another.
    """

    def __init__(self, trials: Trials, start: Trial, progress: Callable[[Trial], None]) -> None:
        self.best = start
        self.suspect: tuple[Step, str] | None = None  # the step at fault and why, once something points to one
        self._trials, self._progress = trials, progress

    def run(self) -> None:
        self.drop_steps()
        self.simplify()
        self._blame()
        self.shrink_inputs()

    def drop_steps(self) -> None:
        self._drop_calls()
        self._find_the_place()
        if not self._hangs:
            self._repeat(self._fewer_steps)

    def simplify(self) -> None:
        if not self._hangs:
            self._drop_circumstances()
            self._repeat(self._fewer_steps)

    def shrink_inputs(self) -> None:
        if not self._hangs:
            self._shrink_tensors()
            if any(self.best.prepared.written):
                self.adopt([Proposal(self.best.listing, Edit(rounds=True))])

    @property
    def _hangs(self) -> bool:
        """Each candidate that still hangs costs a whole timeout, so little is tried."""
        return self.best.symptom.is_hang

    def adopt(self, proposals: Iterable[Proposal]) -> bool:
        """Go on from the first of these that fails alike, if one does."""
        if found := self._trials.first(self.best, proposals):
            self.best = found
            may_point_elsewhere = found.symptom.kind or found.prepared.raising  # which a crash or a hang cannot
            if len({step.line for step in found.listing.steps}) == 1 or not may_point_elsewhere:
                self.suspect = _on_commonest_line(found.listing)  # in case the work ends here
            self._progress(found)
        return bool(found)

    def _repeat(self, proposals: Callable[[], Iterable[Proposal]]) -> None:
        while self.adopt(proposals()):
            pass

    def _drop_calls(self) -> None:
        def fewer() -> Iterator[Proposal]:
            listing, last = self.best.listing, self.best.result.call or len(self.best.listing.calls)
            calls = listing.calls[:last]
            for kept in (calls[-1:], calls, *without_chunks(calls)):
                yield Proposal(replace(listing, calls=tuple(kept)))

        self._repeat(fewer)

    def _find_the_place(self) -> None:
        difference, symptom = self.best.difference, self.best.symptom
        anchors = names_in(self.best.listing, difference) if difference and not symptom.backward else []
        if symptom.kind is Kind.VALUE and anchors:
            anchors = self._first_wrong_value(anchors) or anchors
        elif self.best.prepared.raising:
            anchors = [self.best.prepared.raising]
        if not (anchors and self.adopt(self._cones(anchors))):
            self._repeat(self._windows)

    def _first_wrong_value(self, outputs: list[str]) -> list[str]:
        """Return every value that the wrong output depends on, and see which is the first to be wrong.

        That one may be a second bug, which never reaches the output. So the steps after it must not fail by
        themselves. If they do, the search goes on in the shortest ending that still gives the output wrong.
        """
        live = Dependence(self.best.prepared).behind(outputs)
        listing = self.best.listing.keeping(live, outputs)
        if len(live) <= _FEW_STEPS or not (wrong := self._wrong_when_exposed(listing)):
            return []
        names, end = listing.names, len(listing.names)
        makers = Dependence(self.best.prepared).makers(wrong)  # with later writes, which the output may not see
        start = max((names.index(name) + 1 for name in makers if name in names), default=0)
        if self.adopt([self._part(names[start:], outputs)]):
            while end - start > _FEW_STEPS:
                middle = (start + end) // 2
                start, end = (middle, end) if self.adopt([self._part(names[middle:], outputs)]) else (start, middle)
            return self._wrong_when_exposed(self.best.listing)
        return wrong

    def _wrong_when_exposed(self, listing: Listing) -> list[str]:
        exposed = listing.exposed()
        for edit in [Edit(detach=True)] * self.best.prepared.needs_gradients + [Edit()]:
            trial = self._trials.alone(self.best, Proposal(exposed, edit))
            if trial and (found := self._earliest(trial, NUMBERS)):
                self.suspect = found[1], "its result is the first to differ"
                return [found[0]]
        return []

    def _earliest(self, trial: Trial, kinds: Collection[Kind]) -> tuple[str, Step] | None:
        """The first value that differs, and the step to blame. A value that is written to shows only its last state."""
        listing, dependence = trial.listing, Dependence(trial.prepared)
        found = []
        for difference in trial.result.differences:
            for name in names_in(listing, difference)[:1] if difference.kind in kinds else ():
                makers = dependence.makers([name]) if difference.kind in NUMBERS else [name]
                if makers and makers[0] in listing.names:
                    found.append((listing.names.index(makers[0]), name))
        return (min(found)[1], listing.steps[min(found)[0]]) if found else None

    def _part(self, names: Collection[str], outputs: Iterable[str] | None = None) -> Proposal:
        return Proposal(self.best.listing.part(names, outputs))

    def _cones(self, anchors: list[str]) -> Iterator[Proposal]:
        """Ever more of the steps that lead to these values."""
        behind, count = Dependence(self.best.prepared).behind(anchors), 1
        while count <= min(_WIDEST_CONE, 2 * len(behind) - 1):
            yield self._part(behind[:count], anchors)
            count *= 2

    def _windows(self) -> Iterator[Proposal]:
        """Halves, and then larger parts. They overlap, so that steps which fail only together are in one of them."""
        names = self.best.listing.names
        count = len(names)
        for length in ((count + 1) // 2, count - count // 4) if count > _FEW_STEPS else ():
            for start in (0, count - length, (count - length) // 2):
                yield self._part(names[start : start + length])

    def _fewer_steps(self) -> Iterator[Proposal]:
        listing, forms = self.best.listing, self.best.prepared.forms
        for kept in without_chunks(listing.names):
            yield Proposal(listing.keeping(kept))
        for outputs in without_chunks(listing.outputs):
            yield Proposal(replace(listing, outputs=tuple(outputs)))
        # A step in the middle of a chain cannot be dropped without cutting the chain.
        made = {*listing.names}
        for step in listing.steps:
            for used in step.uses:
                if used in made and step.name in forms and forms[step.name].is_like(forms[used]):
                    yield Proposal(listing.bypassing(step.name, used))

    def _drop_circumstances(self) -> None:
        """What the failure does not need would only mislead a reader."""

        def simpler() -> Iterator[Proposal]:
            listing, prepared, symptom = self.best.listing, self.best.prepared, self.best.symptom
            if not symptom.backward:
                yield Proposal(replace(listing, backward=False), Edit(detach=prepared.needs_gradients))
                yield Proposal(replace(listing, backward=False))
            yield Proposal(replace(listing, sizes=Sizes.STATIC))
            if listing.sizes is Sizes.MARKED:
                yield Proposal(replace(listing, sizes=Sizes.DYNAMIC))
            yield Proposal(replace(listing, keywords=()))
            yield Proposal(replace(listing, held=frozenset()))
            yield Proposal(replace(listing, calls=tuple(replace(call, blocks=()) for call in listing.calls)))
            yield Proposal(replace(listing, steps=tuple(replace(step, blocks=()) for step in listing.steps)))
            yield Proposal(listing, Edit(compact=not prepared.compact))

        self._repeat(simpler)
        self._drop_calls()

    def _blame(self) -> None:
        """Every step that is left is needed, but the later ones may only bring the fault to light."""
        listing, symptom = self.best.listing, self.best.symptom
        lines = {step.line for step in listing.steps}
        if raising := self.best.prepared.raising:
            self.suspect = listing.steps[listing.names.index(raising)], "eager raises there"
            return
        self.suspect = _on_commonest_line(listing)
        if len(lines) > 1 and symptom.kind and not symptom.signature.error_type and not symptom.backward:
            exposed = listing.exposed()
            trial = self.best if exposed == listing else self._trials.alone(self.best, Proposal(exposed))
            kinds = {*Kind} - ({Kind.STRIDE} - {symptom.kind})
            if trial and (found := self._earliest(trial, kinds)):
                self.suspect = found[1], "its result is the first to differ"

    def _shrink_tensors(self) -> None:
        """All dimensions of one size are cut together, which keeps most shapes in agreement."""
        useless: set[Cut] = set()

        def cuts() -> Iterator[Proposal]:
            prepared = self.best.prepared
            for size in sorted(prepared.sizes, reverse=True) if prepared.elements > _FEW_ELEMENTS else ():
                half = size // 2
                for start, length in ((0, min(2, half)), (0, half), (half, size - half)) if half else ():
                    if (cut := Cut(size, start, length)) not in useless:
                        yield from (Proposal(it, Edit(cut=cut)) for it in _resized(prepared.listing, cut))

        while True:
            before = [proposal.edit.cut for proposal in cuts()]
            if not self.adopt(cuts()):
                return
            useless.update(cut for cut in before[: before.index(self.best.edits[-1].cut)] if cut)


def _on_commonest_line(listing: Listing) -> tuple[Step, str]:
    lines = Counter(step.line for step in listing.steps)
    commonest = max(listing.steps, key=lambda step: (step.line is not None, lines[step.line]))
    return commonest, "" if len(lines) == 1 else "it holds most of the operators that are left"


def _resized(listing: Listing, cut: Cut) -> list[Listing]:
    """A number in the code that equals the size may be that size, as in a view."""
    number = re.compile(rf"(?<![\w$.]){cut.size}(?![\w.])")
    steps = tuple(replace(step, code=number.sub(str(cut.length), step.code)) for step in listing.steps)
    return [*dict.fromkeys([listing, replace(listing, steps=steps)])]


def without_chunks(items: Sequence[Item]) -> Iterator[list[Item]]:
    """The items without a half, then without a quarter, and at last without each one."""
    length = len(items)
    while length > 1:
        length = (length + 1) // 2
        for start in range(0, len(items), length):
            yield [*items[:start], *items[start + length :]]
