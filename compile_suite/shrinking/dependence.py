"""Which steps of a listing a value depends on, through their results and through what they write. No torch."""

from __future__ import annotations

import re
from collections.abc import Iterable

from compile_suite.model import Difference
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.prepared import Form, Prepared


def names_in(listing: Listing, difference: Difference) -> list[str]:
    """The inputs and outputs that a difference of this listing is about."""
    paths = [difference.path, *(place.path for place in difference.related)]
    places = filter(None, (re.match(r"(out|args)\[(\d+)]", path) for path in paths))
    return [(listing.outputs if place[1] == "out" else listing.inputs)[int(place[2])] for place in places]


class Dependence:
    def __init__(self, prepared: Prepared) -> None:
        self._steps = {step.name: step for step in prepared.listing.steps}
        self._position = {name: index for index, name in enumerate(self._steps)}
        self._forms = prepared.forms
        self._writers = [name for name in self._steps if self._form(name).writes]

    def writers(self, name: str, before: str = "") -> list[str]:
        """The steps that write to the memory of a value."""
        end, memory = self._position.get(before, len(self._steps)), self._form(name).memory
        return [it for it in self._writers if self._position[it] < end and self._form(it).writes & memory]

    def makers(self, names: Iterable[str]) -> list[str]:
        """The steps that leave these values as they are at the end, the last first."""
        found = {it for name in names for it in (name, *self.writers(name)) if it in self._steps}
        return sorted(found, key=self._position.__getitem__, reverse=True)

    def behind(self, names: Iterable[str]) -> list[str]:
        """All the steps that these values depend on, the nearest first."""
        found = self.makers(names)
        seen = {*found}
        for name in found:  # it grows meanwhile
            for used in self._steps[name].uses:
                fresh = [it for it in (*self.writers(used, name)[::-1], used) if it in self._steps and it not in seen]
                found += dict.fromkeys(fresh)
                seen.update(fresh)
        return found

    def _form(self, name: str) -> Form:
        return self._forms.get(name, Form())
