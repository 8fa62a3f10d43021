"""One process of a run on several ranks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Rank:
    number: int
    count: int
    folder: Path  # that all ranks of the run share

    @property
    def variables(self) -> dict[str, str]:
        """Those of torchrun. Nothing listens on the port."""
        own = dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(self.number))
        sizes = dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(self.count))
        return own | sizes | {"GROUP_RANK": "0", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}

    @property
    def meeting(self) -> str:
        return str(self.folder / "meeting")

    @property
    def status_file(self) -> Path:
        return self.folder / f"rank{self.number}.status"

    def stem_like(self, stem: Path) -> Path:
        """Its own files in the run that has this stem."""
        return stem.with_name(f"{stem.name}-rank{self.number}")


@dataclass(kw_only=True)
class Status:
    """What a rank is doing, as it last said."""

    collective: str = ""  # that it waits in
    place: str = ""  # the user's FILE:LINE
    idle_seconds: float = 0.0
    has_ended: bool = False
    graphs: list[str] = field(default_factory=list)  # of each that it has compiled: its place, and a checksum


def ranks_in(folder: Path, count: int) -> list[Rank]:
    return [Rank(number, count, folder) for number in range(count)]


def named(numbers: Iterable[int]) -> str:
    *others, last = map(str, numbers)
    return f"ranks {', '.join(others)} and {last}" if others else f"rank {last}"
