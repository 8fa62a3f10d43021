"""What a hunt asks of its child processes. The client imports this module, so each function imports for itself."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path

from compile_suite.hunting.programs import Generated
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.prepared import Edit, Prepared


def load() -> None:
    """It does not import ``op_db``, which changes torch's settings."""
    importlib.import_module("compile_suite.hunting.generating.generator")


def count_operators(cache: Path) -> int:
    from compile_suite.hunting.generating.stock import stock

    return len(stock(cache))


def load_operators(cache: Path) -> None:
    load()
    count_operators(cache)


def generate(seed: int, indexes: Sequence[int], device: str, cache: Path, folder: Path) -> list[Generated]:
    from compile_suite.hunting.generating import generator

    return [*filter(None, (generator.generate(seed, index, device, cache, folder) for index in indexes))]


def prepare(parent: Listing, child: Listing, edit: Edit, folder: Path) -> Prepared | None:
    from compile_suite.hunting.generating import generator

    return generator.prepare(parent, child, edit, folder)
