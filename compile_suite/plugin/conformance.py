"""Makes pytest items of the conformance cells, which have no function of their own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import pytest

from compile_suite.authoring import Options
from compile_suite.model import Refusal, patterns
from compile_suite.model.samples import CONFORMANCE_TIERS, NETWORKS, Subject
from compile_suite.model.variation import columns
from compile_suite.plugin.planned import PLANNED, Place, Planned, marks_of
from compile_suite.plugin.settings import Settings

FILES = ("networks.py", "operators.py")  # in the catalog; they lend the cells their ids
REFUSALS = pytest.StashKey[list[str]]()


class ConformanceFile(pytest.File):
    def __init__(self, *, settings: Settings, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings = settings

    def collect(self) -> Iterator[pytest.Item]:
        settings = self._settings
        try:
            rows = self._rows()
        except Refusal as refusal:
            self.config.stash.setdefault(REFUSALS, []).append(str(refusal))
            return
        chosen = columns([mode for mode in settings.modes if mode.compiler.owed.values], settings.variations)
        places = [Place(device, mode, variation) for device in settings.devices for variation, mode in chosen]
        for row in rows:
            for place in places:
                item = pytest.Function.from_parent(self, name=f"{row.scenario[:-1]}-{place}]", callobj=_cell)
                item.stash[PLANNED] = Planned(row.scenario, row.family, place, Options(tier=row.tier), True, row)
                for mark in marks_of(place.mode):
                    item.add_marker(mark)
                yield item

    def _rows(self) -> list[Subject]:
        from compile_suite.plugin.subjects import narrowed, subjects

        settings = self._settings
        if self.path.name == FILES[0]:
            return [*subjects(NETWORKS, every_dtype=False)]
        families = [tier for tier in CONFORMANCE_TIERS if tier in settings.tiers]
        rows = [row for family in families for row in subjects(family, every_dtype=bool(settings.dtypes))]
        # Another dtype than the usual one is had by naming it, as a rerun command does.
        named = [pattern for pattern in settings.scenarios if "[" in pattern and not pattern.endswith("[*")]
        others = (row for family in families if named for row in subjects(family, every_dtype=True))
        rows += [row for row in others if any(patterns.matches(pattern, row.scenario) for pattern in named)]
        return narrowed([*dict.fromkeys(rows)], settings.operators, settings.dtypes) if rows else []


def _cell() -> None:
    """Its calls, forward and backward, agree with eager."""
