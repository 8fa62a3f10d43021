"""Turns each scenario into cells, and chooses among them by name, tier and shard."""

from __future__ import annotations

import os
import sys
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from compile_suite.authoring import TIERS, options_of
from compile_suite.model import patterns
from compile_suite.model.errors import unknown
from compile_suite.model.variation import column_name, columns
from compile_suite.modes import MODES
from compile_suite.plugin.conformance import REFUSALS
from compile_suite.plugin.discovery import Unrunnable, in_catalog, without_stand_ins
from compile_suite.plugin.planned import PLANNED, Place, Planned, marks_of
from compile_suite.plugin.selection import SELECTION, Selection, deals, no_match, unmatched
from compile_suite.plugin.settings import CATALOG, Settings

SENT = "compile_suite_selection"  # in a worker's output


class Collection:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @pytest.hookimpl(wrapper=True)
    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> Generator[None, None, None]:
        yield  # last, so that the modes of one variant follow each other and share its reference
        if options := options_of(metafunc.function):
            # A scenario of the user's that names a mode has asked for it.
            asks = options.modes and not (self._settings.modes_were_given or in_catalog(metafunc.definition.path))
            modes = [mode for mode in (MODES.values() if asks else self._settings.modes) if options.runs_in(mode)]
            chosen = columns(modes, self._settings.variations)
            places = [Place(device, mode, variation) for device in self._settings.devices for variation, mode in chosen]
            cells = [pytest.param(place, id=str(place), marks=marks_of(place.mode)) for place in places]
            metafunc.parametrize("run", cells or [None])

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        selection = config.stash[SELECTION] = Selection(config.stash.get(REFUSALS, []))
        items[:] = without_stand_ins(items)
        names = {item: name for item in items if (name := self._name(item))}
        keep_items(config, items, [item for item in items if self._plan(item, names.get(item, ""))])
        if self._settings.scenarios and not _narrowed_to_last_failures(config):
            self._check_patterns(selection, [*{*names.values()}], [*{names[item] for item in items if item in names}])
        yield
        for item in items:
            if isinstance(item, Unrunnable):
                place = f"{os.path.relpath(item.declaration.file)}:{item.declaration.line}"
                selection.refusals.append(f"{place}: the scenario {names[item]} cannot run: {item.why.value}")
        if selection.refusals:
            items.clear()
        elif self._settings.shard:
            self._keep_shard(config, items, selection, *self._settings.shard)
        if hasattr(config, "workeroutput"):
            config.workeroutput[SENT] = vars(selection)

    def _check_patterns(self, selection: Selection, known: list[str], chosen: list[str]) -> None:
        settings = self._settings
        for pattern in unmatched(settings.scenarios, chosen):
            if settings.replay:
                selection.unmatched.append(pattern)
            elif not unmatched([pattern], known):
                modes, tiers = ", ".join(mode.name for mode in settings.modes), ", ".join(dict.fromkeys(settings.tiers))
                selection.refusals.append(f"{pattern!r} has no cell in the chosen modes ({modes}) and tiers ({tiers})")
            else:
                selection.refusals.append(no_match(pattern, known))

    def _keep_shard(
        self, config: pytest.Config, items: list[pytest.Item], selection: Selection, index: int, count: int
    ) -> None:
        if not items:
            selection.refusals.append("no scenario matches the selection, so there is nothing to divide into shards")
        # Neighbours in this order cost about the same, so dealing them out in turn balances the shards.
        units = sorted({_unit(item) for item in items if PLANNED in item.stash or not self._settings.replay})
        shard_of = {unit: position % count + 1 for position, unit in enumerate(units)}
        cells = [item.stash[PLANNED] for item in items if PLANNED in item.stash]
        selection.deals = deals(
            (column_name(cell.place.mode.name, cell.place.variation), cell.scenario, shard_of[cell.scenario])
            for cell in cells
        )
        selection.torch = torch_version()
        keep_items(config, items, [item for item in items if shard_of.get(_unit(item), index) == index])

    def _module(self, path: Path) -> str:
        relative = (
            path.resolve().relative_to(CATALOG) if in_catalog(path) else os.path.relpath(path, self._settings.root)
        )
        return Path(relative).with_suffix("").as_posix()

    def _name(self, item: pytest.Item) -> str:
        """Empty for an item that is no scenario."""
        if PLANNED in item.stash:
            return item.stash[PLANNED].scenario
        if isinstance(item, Unrunnable):
            names, variant = item.names, ""
        elif isinstance(item, pytest.Function) and options_of(item.function):
            names = attribute_names(item)
            variant = item.callspec.id.removesuffix(str(item.callspec.params["run"])).removesuffix("-")
        else:
            return ""
        # A bracket in the path would be taken for the start of the variant.
        return "/".join([self._module(item.path), *names]).replace("[", "(") + (f"[{variant}]" if variant else "")

    def _plan(self, item: pytest.Item, name: str) -> bool:
        """Note what the item is a cell of, and say whether it is to run."""
        settings = self._settings
        if not name:
            return not settings.only
        chosen = not settings.scenarios or any(patterns.matches(pattern, name) for pattern in settings.scenarios)
        if PLANNED in item.stash:
            return chosen and item.stash[PLANNED].options.tier in settings.tiers
        if not isinstance(item, pytest.Function) or not (options := options_of(item.function)):
            return chosen
        place = item.callspec.params["run"]
        if not isinstance(place, Place):
            return False
        tier = item.get_closest_marker("compile_tier")
        if tier and tier.args[0] not in TIERS:
            raise pytest.UsageError(f"{item.nodeid}: {unknown('tier', tier.args[0], TIERS)}")
        requires = [name for mark in item.iter_markers("compile_requires") for name in mark.args]
        options = replace(options, requires=(*options.requires, *requires), tier=tier.args[0] if tier else options.tier)

        built_in, module = in_catalog(item.path), self._module(item.path)
        family = module.partition("/")[0] if built_in else module
        item.stash[PLANNED] = Planned(name, family, place, options, built_in)
        return chosen and options.tier in settings.tiers


def _narrowed_to_last_failures(config: pytest.Config) -> bool:
    """``--lf`` does not even collect what passed, so a name that is absent may still be right."""
    return bool(config.getoption("lf", False) and config.cache and config.cache.get("cache/lastfailed", None))


def torch_version() -> str:
    from importlib import metadata

    try:
        return str(getattr(sys.modules.get("torch"), "__version__", "") or metadata.version("torch"))
    except metadata.PackageNotFoundError:
        return ""


def attribute_names(item: pytest.Function) -> tuple[str, ...]:
    """The way from the module to the scenario."""
    return (*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.originalname)


def _unit(item: pytest.Item) -> str:
    """What stays together in a shard: all the cells of one variant."""
    return item.stash[PLANNED].scenario if PLANNED in item.stash else item.nodeid


def keep_items(config: pytest.Config, items: list[pytest.Item], kept: list[pytest.Item]) -> None:
    if len(kept) < len(items):
        chosen = set(kept)
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = kept
