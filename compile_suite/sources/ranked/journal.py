"""The folder through which the script's ranks, their twins and the command hand each other events. No torch."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_suite.model import Evidence
from compile_suite.model.point import Point

PAUSE = 0.01  # seconds between two looks at a file


@dataclass(eq=False)
class Event:
    """A compiled call or a backward of one rank. It is saved before it begins, and again when it has ended."""

    rank: int
    number: int
    first_of_step: int
    point: Point
    site: str
    folder: Path
    device: str = "cpu"
    names_backend: bool = False
    has_ended: bool = False
    raised: str = ""
    draws_as_inductor: bool = False
    sequence: tuple[int, ...] = ()  # the graphs that it ran
    evidence: Evidence = field(default_factory=Evidence)
    suppressed: str = ""  # the backend's error, where the script has told Dynamo to go on in eager

    @property
    def title(self) -> str:
        return f"{self.point.label} of {self.site}"

    @property
    def before(self) -> Path:
        """The trace of what a call reached."""
        return self.folder / "before"

    @property
    def shown(self) -> Path:
        return self.folder / "run"

    @property
    def in_eager(self) -> Path:
        return self.folder / "twin"


@dataclass
class Answer:
    """The twin's, once it has left its trace of an event."""

    unlike: frozenset[str] = frozenset()  # the paths at which it could not be made like the script beforehand
    problem: str = ""  # why it could not follow


@dataclass(frozen=True)
class Journal:
    folder: Path

    @property
    def shelf(self) -> Path:
        return self.folder / "shelf"

    def folder_of(self, rank: int, number: int) -> Path:
        return self.folder / f"event-{rank}-{number}"

    def event(self, rank: int, number: int) -> Event | None:
        return load(self.folder_of(rank, number) / "event")

    def answer(self, event: Event) -> Answer | None:
        return load(event.folder / "answer")

    def mark(self, name: str, value: Any = True) -> None:
        save(self.folder / name, value)

    def marked(self, name: str) -> Any:
        """The command marks ``checked-RANK``, ``over`` when the script has ended, and ``closed`` to get no more."""
        return load(self.folder / name)


def save(file: Path, value: Any) -> None:
    (partial := file.with_name(f"{file.name}.partial")).write_bytes(pickle.dumps(value))
    partial.replace(file)


def load(file: Path) -> Any:
    try:
        return pickle.loads(file.read_bytes())
    except FileNotFoundError:
        return None
