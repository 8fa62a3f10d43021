"""The globals and class attributes of imported modules that a call depends on."""

from __future__ import annotations

import enum
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch

from compile_suite.files.places import is_harness
from compile_suite.standalone.reach import Reach, is_installed

_PLAIN = (type(None), int, float, str, torch.dtype, torch.device, torch.Tensor)


def variables_of(subject: Any, arguments: Any) -> dict[tuple[str, str], Any]:
    """By module and dotted name. Importing a module again gives its globals their first values, and undoes patches.

    Those of the script itself travel with its code.
    """
    objects = Reach(subject, arguments).objects
    kinds = [kind for kind in objects if isinstance(kind, type) and "<" not in kind.__qualname__]
    found = dict(_class_attributes(kinds))
    found.update(_patches(kinds))
    found.update(_globals([it for it in (*objects, *found.values()) if inspect.isfunction(it) and _is_the_users(it)]))
    return {key: value for key, value in found.items() if key[0] in sys.modules and is_importable(key[0])}


def is_importable(module: str) -> bool:
    return module not in ("__main__", "__mp_main__")


def _class_attributes(kinds: list[type]) -> Iterator[tuple[tuple[str, str], Any]]:
    for kind in (kind for kind in kinds if _is_the_users(sys.modules.get(kind.__module__))):
        for name, value in vars(kind).items():
            if isinstance(value, _PLAIN) and not isinstance(value, enum.Enum) and name[:2] != "__":
                yield (kind.__module__, f"{kind.__qualname__}.{name}"), value


def _patches(kinds: list[type]) -> Iterator[tuple[tuple[str, str], Any]]:
    """The user's functions that have been put into these classes, into their modules, or into torch."""
    modules = {"torch", "torch.nn.functional", *(kind.__module__ for kind in kinds)} & {*sys.modules}
    owners = [(module, "", sys.modules[module]) for module in sorted(modules)]
    for module, prefix, owner in (*owners, *((kind.__module__, f"{kind.__qualname__}.", kind) for kind in kinds)):
        for name, value in [*vars(owner).items()] if is_importable(module) else ():
            if type(value) is types.FunctionType and _is_the_users(value) and value.__globals__["__name__"] != module:
                yield (module, prefix + name), value


def _globals(functions: list[Any]) -> Iterator[tuple[tuple[str, str], Any]]:
    for function in functions:  # it grows meanwhile
        names, namespaces = _names_in(function.__code__), [function.__globals__]
        for namespace in namespaces:
            for name in (name for name in names if name in namespace):
                value = namespace[name]
                if _is_the_users(value) and inspect.ismodule(value):  # as in config.RATE
                    namespaces += [vars(value)] * all(vars(value) is not other for other in namespaces)
                elif _is_the_users(value) and value not in functions:
                    functions.append(value)
                if _is_variable(name, value):
                    yield (str(namespace.get("__name__")), name), value


def _is_variable(name: str, value: object) -> bool:
    """A function under its own name is a definition. Under another name, the script may have chosen it."""
    if inspect.isroutine(value):
        return getattr(value, "__name__", name) != name and not hasattr(value, "__wrapped__")
    return isinstance(value, torch.nn.Module) or not (callable(value) or inspect.ismodule(value))


def _is_the_users(value: object) -> bool:
    if type(value) is types.ModuleType:
        file = vars(value).get("__file__")
    else:
        file = type(value) is types.FunctionType and value.__code__.co_filename
    return isinstance(file, str) and not (is_installed(file) or is_harness(file))


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> list[str]:
    inner = (name for constant in code.co_consts if inspect.iscode(constant) for name in _names_in(constant))
    return sorted(name for name in {*code.co_names, *inner} if not name.startswith("__"))
