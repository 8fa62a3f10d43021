"""The plain globals of a package, which a test may set to choose another branch."""

from __future__ import annotations

import types
from typing import Any

_PLAIN = {type(None), bool, int, float, str}


class Switches:
    def __init__(self) -> None:
        self._first: list[tuple[dict[str, Any], str, Any]] = []

    def watch(self, module: types.ModuleType) -> None:
        names = vars(module)
        self._first += [(names, name, it) for name, it in names.items() if type(it) in _PLAIN and name[:2] != "__"]

    def changed(self) -> dict[tuple[str, str], tuple[Any, Any]]:
        """By module and name, the value after import and the value now."""
        return {
            (names["__name__"], name): (first, now)
            for names, name, first in self._first
            if (now := names.get(name, first)) is not first and type(now) in _PLAIN
        }
