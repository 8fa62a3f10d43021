"""The folder in which runs that go on side by side meet, to have their kernels built together."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class KernelPool:
    folder: Path

    def join(self, member: int) -> None:
        (self.folder / f"{member}.member").touch()

    def leave(self, member: int) -> None:
        (self.folder / f"{member}.member").unlink()

    def members(self) -> int:
        return sum(1 for _ in self.folder.glob("*.member"))
