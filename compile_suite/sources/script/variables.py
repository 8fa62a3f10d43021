"""The globals and closure variables that the user's code reads during a call."""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from compile_suite.standalone.reach import Reach, is_installed

_PLAIN = (type(None), int, float, str, torch.dtype, torch.device, torch.Tensor)


class Variables:
    """They are found once, and can then be read quickly at each call."""

    def __init__(self, subject: Any, arguments: Any) -> None:
        self._globals: dict[tuple[str, str], Mapping[str, Any]] = {}  # by module and dotted name, where each is held
        self._cells: dict[tuple[str, str], types.CellType] = {}
        objects = Reach(subject, arguments).objects
        for kind in objects:
            if (
                isinstance(kind, type)
                and _is_the_users(sys.modules.get(kind.__module__))
                and "<" not in kind.__qualname__
            ):
                names = [name for name, value in vars(kind).items() if isinstance(value, _PLAIN) and name[:2] != "__"]
                self._globals.update({(kind.__module__, f"{kind.__qualname__}.{name}"): vars(kind) for name in names})
        functions = [found for found in objects if _is_the_users(found)]
        for function in functions:  # it grows meanwhile
            code = function.__code__
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                self._cells[function.__qualname__, name] = cell
            names = sorted(set(_names_in(code)))
            namespaces = [function.__globals__]
            for namespace in namespaces:
                for name in (name for name in names if name in namespace and not name.startswith("__")):
                    value = namespace[name]
                    if _is_the_users(value) and inspect.ismodule(value):  # as in config.RATE
                        namespaces += [vars(value)] * all(vars(value) is not other for other in namespaces)
                    elif _is_the_users(value) and value not in functions:
                        functions.append(value)
                    if _is_variable(name, value):
                        self._globals[str(namespace.get("__name__")), name] = namespace

    def values(self) -> dict[str, Any]:
        found = {".".join(key): namespace.get(key[1].rpartition(".")[2]) for key, namespace in self._globals.items()}
        for key, cell in self._cells.items():
            with contextlib.suppress(ValueError):  # not assigned yet
                found[".".join(key)] = cell.cell_contents
        return found

    def of_imported_modules(self, plain_only: bool) -> dict[tuple[str, str], Any]:
        """Importing a module again gives its globals their first values. Those of the script travel with its code."""
        found = {key: namespace.get(key[1].rpartition(".")[2]) for key, namespace in self._globals.items()}
        return {
            (module, name): value
            for (module, name), value in found.items()
            if module != "__main__" and module in sys.modules and (not plain_only or isinstance(value, _PLAIN))
        }


def _is_variable(name: str, value: object) -> bool:
    """A function under its own name is a definition. Under another name, the script may have chosen it."""
    if inspect.isroutine(value):
        return getattr(value, "__name__", name) != name and not hasattr(value, "__wrapped__")
    return isinstance(value, torch.nn.Module) or not (callable(value) or inspect.ismodule(value))


def _is_the_users(value: object) -> bool:
    if type(value) is types.ModuleType:
        file = vars(value).get("__file__")
        return isinstance(file, str) and not is_installed(file)
    return type(value) is types.FunctionType and not is_installed(value.__code__.co_filename)


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if inspect.iscode(constant):
            yield from _names_in(constant)
