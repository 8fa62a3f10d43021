"""Turns each scenario into cells, and chooses among them by name, tier and shard."""

from __future__ import annotations

import gc
import os
import re
import sys
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pytest

from compile_suite.authoring import TIERS, Options, options_of
from compile_suite.model import Mode, patterns
from compile_suite.model.errors import unknown
from compile_suite.plugin.settings import CATALOG, Settings

_DEFINES_SCENARIO = re.compile(rb"^\s*@(compile_suite\.)?scenario\b", re.MULTILINE)


@dataclass(frozen=True)
class Place:
    """The value of the ``run`` parameter in pytest's process."""

    device: str
    mode: Mode

    def __str__(self) -> str:
        return f"{self.device}-{self.mode.name}"


@dataclass(frozen=True)
class Planned:
    scenario: str
    family: str
    place: Place
    options: Options
    built_in: bool


PLANNED = pytest.StashKey[Planned]()


def in_catalog(path: Path) -> bool:
    return path.resolve().is_relative_to(CATALOG)


class Collection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Generator[None, Any, Any]:
        collected = yield
        if file_path.suffix != ".py" or file_path.name.startswith("_"):
            return collected
        if CATALOG.name in file_path.parts and in_catalog(file_path):
            # The same id wherever the package is installed, as remote workers need.
            nodeid = file_path.resolve().relative_to(CATALOG.parents[1]).as_posix()
            return [pytest.Module.from_parent(parent, path=file_path, nodeid=nodeid)]
        if self._settings.only and not collected and _defines_scenario(file_path):
            return [pytest.Module.from_parent(parent, path=file_path)]
        return collected

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        """A file of scenarios imports torch, and a third of that time would go to looking for garbage."""
        first_to_import = isinstance(collector, pytest.Module) and "torch" not in sys.modules
        readable = first_to_import and os.access(collector.path, os.R_OK)  # if not, pytest says why
        if not (readable and gc.isenabled() and _defines_scenario(collector.path)):
            return (yield)
        gc.disable()
        try:
            return (yield)
        finally:
            gc.freeze()
            gc.enable()

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, None, None]:
        yield  # last, so that the modes of one variant follow each other and share its reference
        if options := options_of(metafunc.function):
            modes = [
                mode
                for mode in self._settings.modes
                if (
                    mode.name in options.modes
                    if options.modes
                    else not mode.opt_in or (mode.metadata_only and options.fake)
                )
            ]
            places = [Place(device, mode) for device in self._settings.devices for mode in modes]
            cells = [pytest.param(place, id=str(place), marks=_marks(place.mode)) for place in places]
            metafunc.parametrize("run", cells or [None])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        _keep(config, items, [item for item in items if self._plan(item)])
        yield
        if self._settings.shard:
            index, count = self._settings.shard
            # Neighbours in this order cost about the same, so dealing them out in turn balances the shards.
            units = sorted({_unit(item) for item in items if PLANNED in item.stash or not self._settings.replay})
            others = {unit for position, unit in enumerate(units) if position % count != index - 1}
            _keep(config, items, [item for item in items if _unit(item) not in others])

    def _plan(self, item: pytest.Item) -> bool:
        """Note what the item is a cell of, and say whether it is to run."""
        settings = self._settings
        if not isinstance(item, pytest.Function) or not (options := options_of(item.function)):
            return not settings.only
        place = item.callspec.params["run"]
        if not isinstance(place, Place):
            return False
        tier = item.get_closest_marker("compile_tier")
        if tier and tier.args[0] not in TIERS:
            raise pytest.UsageError(f"{item.nodeid}: {unknown('tier', tier.args[0], TIERS)}")
        requires = [name for mark in item.iter_markers("compile_requires") for name in mark.args]
        options = replace(options, requires=(*options.requires, *requires), tier=tier.args[0] if tier else options.tier)

        built_in = in_catalog(item.path)
        relative = item.path.resolve().relative_to(CATALOG) if built_in else os.path.relpath(item.path, settings.root)
        module = Path(relative).with_suffix("").as_posix()
        variant = item.callspec.id.removesuffix(str(place)).removesuffix("-")
        # A bracket in the path would be taken for the start of the variant.
        name = "/".join([module, *attribute_names(item)]).replace("[", "(") + (f"[{variant}]" if variant else "")
        family = module.partition("/")[0] if built_in else module
        item.stash[PLANNED] = Planned(name, family, place, options, built_in)
        chosen = not settings.scenarios or any(patterns.matches(pattern, name) for pattern in settings.scenarios)
        return chosen and options.tier in settings.tiers


def _defines_scenario(path: Path) -> bool:
    return bool(_DEFINES_SCENARIO.search(path.read_bytes()))


def attribute_names(item: pytest.Function) -> tuple[str, ...]:
    """The way from the module to the scenario."""
    return (*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.originalname)


def _marks(mode: Mode) -> list[pytest.MarkDecorator]:
    return [pytest.mark.compile_cell, *([getattr(pytest.mark, mode.name)] if mode.built_in else [])]


def _unit(item: pytest.Item) -> str:
    """What stays together in a shard: all the cells of one variant."""
    return item.stash[PLANNED].scenario if PLANNED in item.stash else item.nodeid


def _keep(config: pytest.Config, items: list[pytest.Item], kept: list[pytest.Item]) -> None:
    if len(kept) < len(items):
        chosen = set(kept)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = kept
