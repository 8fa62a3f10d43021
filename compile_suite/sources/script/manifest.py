"""What a script's process leaves for the command that started it. No torch."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field
from pathlib import Path

from compile_suite.files.secrets import Secrets

_FILE = "manifest.pickle"


@dataclass(frozen=True)
class KeptCall:
    number: int  # among the calls of its site
    file: str  # its copy
    problem: str = ""  # or why it has none
    variables: dict[str, str] = field(default_factory=dict)  # that the script had set by then


@dataclass
class Site:
    """A line that compiles a callable, with the calls of all that it compiled under that name."""

    name: str
    seen: int = 0
    is_inner: bool = False  # whether another compiled callable called it, and so checks it
    device: str = "cpu"
    calls: list[KeptCall] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)  # what its cells leave unchecked


@dataclass
class Manifest:
    sites: dict[str, Site] = field(default_factory=dict)
    path: list[str] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)  # those that the copies name
    secrets: Secrets = field(default_factory=dict)  # among the variables that the script has had
    stopped: bool = False  # by --stop-after or Ctrl-C

    def save(self, folder: Path) -> None:
        (partial := folder / f"{_FILE}.partial").write_bytes(pickle.dumps(self))
        partial.replace(folder / _FILE)

    @staticmethod
    def load(folder: Path) -> Manifest:
        return pickle.loads((folder / _FILE).read_bytes()) if (folder / _FILE).exists() else Manifest()
