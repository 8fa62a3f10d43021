"""Finds the public callables of a package, in the modules imported now and in those imported later."""

from __future__ import annotations

import importlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from compile_suite.recording.copying import CACHED
from compile_suite.recording.watching import Watcher
from compile_suite.sources.importing import refusing
from compile_suite.sources.replay.calls import Target

_TEST_MODULE = re.compile(r"(^|\.)(tests?|conftest|test_\w*|\w*_test)(\.|$)")


class Member(NamedTuple):
    name: str
    target: Target
    function: Any  # for an nn.Module with no forward in the package, its class


def qualified(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


class Package:
    def __init__(self, name: str, test_modules: set[str]) -> None:
        self.name = name
        self._test_modules = test_modules
        self._owned: dict[str, bool] = {}
        with refusing(f"--compile-replay: importing {name!r}"):
            self._root = importlib.import_module(name)

    def owns(self, module: object) -> bool:
        if not isinstance(module, str):
            return False
        if module not in self._owned:
            inside = f"{module}.".startswith(f"{self.name}.") and module not in self._test_modules
            self._owned[module] = inside and not _TEST_MODULE.search(module[len(self.name) :])
        return self._owned[module]

    def is_importable(self, module: str) -> bool:
        """Outside pytest."""
        return module != "__main__" and module not in self._test_modules and not _TEST_MODULE.search(module)

    def imported_modules(self) -> list[types.ModuleType]:
        return [module for name, module in list(sys.modules.items()) if module and self.owns(name)]

    def all_module_names(self) -> set[str]:
        files = [(root, file) for root in getattr(self._root, "__path__", []) for file in Path(root).rglob("*.py")]
        names = {".".join([self.name, *file.relative_to(root).with_suffix("").parts]) for root, file in files}
        return {name.removesuffix(".__init__") for name in names if self.owns(name) and "__main__" not in name}

    def watch(self, on_import: Callable[[types.ModuleType], None]) -> None:
        for module in self.imported_modules():
            on_import(module)
        sys.meta_path.insert(0, Watcher(self.owns, on_import))

    def members(self, module: types.ModuleType) -> Iterator[Member]:
        for attribute, value in list(vars(module).items()):
            if not issubclass(type(value), (type, types.FunctionType, CACHED)):  # isinstance would wake a lazy object
                continue
            if attribute.startswith("_") or not self.owns(getattr(value, "__module__", None)):
                continue
            if isinstance(value, type):
                yield from self._methods(value)
            else:
                name = qualified(value) if "<" not in value.__qualname__ else f"{module.__name__}.{attribute}"
                function = value.__wrapped__ if isinstance(value, CACHED) else value
                yield Member(name, Target(module.__name__, (attribute,)), function)

    def _methods(self, kind: type) -> Iterator[Member]:
        found = set()
        for base in kind.__mro__:
            if not self.owns(base.__module__) or "<" in base.__qualname__:
                continue
            for attribute, value in list(vars(base).items()):
                function = value.__func__ if isinstance(value, (staticmethod, classmethod)) else value
                if attribute == "backward" and issubclass(base, torch.autograd.Function):
                    continue  # autograd calls it, as part of whatever applied the function
                if inspect.isfunction(function) and (not attribute.startswith("_") or attribute == "__call__"):
                    found.add(attribute)
                    target = Target(base.__module__, (*base.__qualname__.split("."), attribute))
                    yield Member(f"{qualified(base)}.{attribute}", target, function)
        is_module = issubclass(kind, torch.nn.Module) and kind.forward is not torch.nn.Module.forward
        if is_module and not found & {"forward", "__call__"}:
            yield Member(f"{qualified(kind)}.__call__", Target(kind.__module__, ()), kind)
