"""What a pytest item is a cell of."""

from __future__ import annotations

from dataclasses import dataclass

import pytest

from compile_suite.authoring import Options
from compile_suite.model import Mode
from compile_suite.model.samples import Subject
from compile_suite.model.variation import PLAIN, Variation, cell_id


@dataclass(frozen=True)
class Place:
    """The value of the ``run`` parameter in pytest's process."""

    device: str
    mode: Mode
    variation: Variation = PLAIN

    def __str__(self) -> str:
        return cell_id(self.device, self.mode.name, self.variation)


@dataclass(frozen=True)
class Planned:
    scenario: str
    family: str
    place: Place
    options: Options
    built_in: bool
    subject: Subject | None = None  # of a conformance cell


PLANNED = pytest.StashKey[Planned]()


def marks_of(mode: Mode) -> list[pytest.MarkDecorator]:
    return [pytest.mark.compile_cell, *([getattr(pytest.mark, mode.name)] if mode.built_in else [])]
