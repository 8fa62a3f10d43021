"""Finds the scenarios that pytest's naming rules pass over, and stands a refusal in for each one that cannot run."""

from __future__ import annotations

import gc
import inspect
import os
import sys
from collections.abc import Generator, Iterator
from enum import Enum
from pathlib import Path
from typing import Any

import pytest

from compile_suite.authoring import Declaration, declarations_in, declarations_of, options_of
from compile_suite.files.places import user_paths
from compile_suite.plugin import conformance
from compile_suite.plugin.conformance import ConformanceFile
from compile_suite.plugin.scanning import Scanner, plainly_defines_scenario
from compile_suite.plugin.settings import CATALOG, Settings

_OFFERED = pytest.StashKey[set[str]]()  # the names of a module that pytest looked at


class Obstacle(Enum):
    UNBOUND = (
        "no name of its module or class leads to it. A later definition may have taken its name, a decorator above "
        "@scenario may not return a function made with functools.wraps, or it was made in a function and not kept"
    )
    TEST_CASE = "a unittest.TestCase takes no parameters; move it to a plain class or out of the class"
    CONSTRUCTOR = "pytest cannot collect a class that has an __init__ or a __new__"
    ABSTRACT = "its class is abstract, and no subclass was collected"
    IMPORTED = "collect_imported_tests is off, and pytest takes it for an imported one"
    SWITCHED_OFF = "its class sets __test__ = False"  # the user's wish, and so no refusal


class PrivateModule(pytest.Module):
    """A file whose name begins with an underscore. It may be only a library for other files."""


class PlainClass(pytest.Class):
    """A class that pytest would not collect, of which only the scenarios run. It may be only a base for others."""

    def istestfunction(self, obj: object, name: str) -> bool:
        return options_of(obj) is not None

    def istestclass(self, obj: object, name: str) -> bool:
        return False


class Unrunnable(pytest.Item):
    """An item, so that a selection which leaves the scenario out also leaves out its refusal."""

    def __init__(self, *, names: tuple[str, ...], declaration: Declaration, why: Obstacle, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.names, self.declaration, self.why = names, declaration, why

    def runtest(self) -> None:
        pytest.fail(self.why.value, pytrace=False)


def in_catalog(path: Path) -> bool:
    return path.resolve().is_relative_to(CATALOG)


class Discovery:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._scanner = Scanner([settings.root, settings.root / "src", *map(Path, user_paths(sys.path))])

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        collected = yield
        if file_path.suffix != ".py":
            return collected
        private = file_path.name.startswith("_")
        if CATALOG.name in file_path.parts and in_catalog(file_path):
            # The same id wherever the package is installed, as remote workers need.
            nodeid = file_path.resolve().relative_to(CATALOG.parents[1]).as_posix()
            if file_path.resolve().parent == CATALOG and file_path.name in conformance.FILES:
                return [ConformanceFile.from_parent(parent, path=file_path, nodeid=nodeid, settings=self._settings)]
            return collected if private else [pytest.Module.from_parent(parent, path=file_path, nodeid=nodeid)]
        if (
            self._settings.only
            and not any(map(_is_test_module, collected))
            and self._scanner.defines_scenario(file_path)
        ):
            return [*collected, (PrivateModule if private else pytest.Module).from_parent(parent, path=file_path)]
        return collected

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        collector.stash.setdefault(_OFFERED, set()).add(name)
        if type(obj) in (staticmethod, classmethod) and options_of(obj):
            obj.__test__ = True  # type: ignore[attr-defined]  # pytest does not look inside for it
        made = yield
        if made is None and _is_class(obj) and any(why is None for _, _, why in _scenarios_under(name, obj)):
            return PlainClass.from_parent(collector, name=name)
        return made

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not (isinstance(collector, pytest.Module) and _is_test_module(collector)):
            return (yield)
        # A file of scenarios imports torch, and a third of that time would go to looking for garbage.
        readable = "torch" not in sys.modules and os.access(collector.path, os.R_OK)  # if not, pytest says why
        if pause := readable and gc.isenabled() and plainly_defines_scenario(collector.path):
            gc.disable()
        try:
            report = yield
        finally:
            if pause:
                gc.freeze()
                gc.enable()
        if report.passed and _OFFERED in collector.stash:
            report.result += [
                Unrunnable.from_parent(collector, name=names[0], names=names, declaration=declaration, why=why)
                for names, declaration, why in _unrunnable(collector)
            ]
        return report


def without_stand_ins(items: list[pytest.Item]) -> list[pytest.Item]:
    """What a library, a base class or a refusal holds counts only if no ordinary item runs that scenario."""
    scenarios = [item for item in items if isinstance(item, pytest.Function) and options_of(item.function)]
    dropped: set[pytest.Item] = {item for item in scenarios if not hasattr(item, "callspec")}  # of a TestCase
    spare = {item for item in scenarios if item.getparent(PlainClass) or item.getparent(PrivateModule)}
    ordinary = [item for item in scenarios if item not in spare and item not in dropped]
    taken = {declared for item in ordinary for declared in declarations_of(item.function)}
    bases = {base for item in ordinary if item.cls for base in item.cls.__mro__[1:]}
    dropped |= {item for item in spare if item.cls in bases or taken.issuperset(declarations_of(item.function))}
    taken |= {declared for item in spare for declared in declarations_of(item.function)}
    refused = [item for item in items if isinstance(item, Unrunnable)]
    # A class that cannot be built may set its scenarios up in its own way, so no other class stands in for it.
    final = (Obstacle.TEST_CASE, Obstacle.CONSTRUCTOR)
    dropped |= {item for item in refused if item.declaration in taken and item.why not in final}
    return [item for item in items if item not in dropped]


def _is_test_module(node: object) -> bool:
    return isinstance(node, pytest.Module) and type(node).__module__ != "_pytest.doctest"


def _is_class(obj: object) -> bool:
    return issubclass(type(obj), type)  # isinstance would wake a lazy proxy


def _unrunnable(module: pytest.Module) -> Iterator[tuple[tuple[str, ...], Declaration, Obstacle]]:
    own = declarations_in(module.obj)
    unbound = dict.fromkeys(own)
    for name, obj in list(vars(module.obj).items()):
        for names, declarations, why in _scenarios_under(name, obj):
            for declaration in declarations:
                unbound.pop(declaration, None)
            if why and why is not Obstacle.SWITCHED_OFF:
                yield names, declarations[-1], why
            elif not why and name not in module.stash[_OFFERED] and declarations[-1] in own:
                yield names, declarations[-1], Obstacle.IMPORTED
    for declaration in unbound:
        yield tuple(declaration.name.rpartition("<locals>.")[2].split(".")), declaration, Obstacle.UNBOUND


def _scenarios_under(
    name: str, obj: Any, outer: tuple[type, ...] = ()
) -> Iterator[tuple[tuple[str, ...], tuple[Declaration, ...], Obstacle | None]]:
    """Each scenario that the name leads to, and what keeps it from running."""
    if not _is_class(obj):
        if declarations := declarations_of(obj):
            yield (name,), declarations, None
        return
    members = {key: member for base in reversed(obj.__mro__[:-1]) for key, member in vars(base).items()}
    for key, member in members.items():
        if _is_class(member) and (member in (obj, *outer) or "." not in member.__qualname__):
            continue  # a reference to a class, and not one that is defined here
        for names, declarations, why in _scenarios_under(key, member, (obj, *outer)):
            off = why is Obstacle.SWITCHED_OFF or not members.get("__test__", True)
            yield (name, *names), declarations, Obstacle.SWITCHED_OFF if off else _obstacle(obj) or why


def _obstacle(cls: Any) -> Obstacle | None:
    if (unittest := sys.modules.get("unittest")) and issubclass(cls, unittest.TestCase):
        return Obstacle.TEST_CASE
    if inspect.isabstract(cls):
        return Obstacle.ABSTRACT
    if cls.__init__ is not object.__init__ or cls.__new__ is not object.__new__:
        return Obstacle.CONSTRUCTOR
    return None
