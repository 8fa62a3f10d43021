"""Says when modules have been imported. No torch."""

from __future__ import annotations

import importlib.abc
import sys
import types
from collections.abc import Callable
from typing import Any


class Watcher(importlib.abc.MetaPathFinder):
    """For ``sys.meta_path``."""

    def __init__(self, wanted: Callable[[str], bool], on_import: Callable[[types.ModuleType], None]) -> None:
        self._wanted, self._on_import = wanted, on_import

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> Any:
        if not self._wanted(fullname):
            return None
        specs = (finder.find_spec(fullname, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Notifying(spec.loader, self._on_import)  # type: ignore[assignment]
        return spec


class _Notifying:
    """A loader that steps aside before the module runs, and says when it has."""

    def __init__(self, loader: Any, on_import: Callable[[types.ModuleType], None]) -> None:
        self._loader, self._on_import = loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_import(module)
