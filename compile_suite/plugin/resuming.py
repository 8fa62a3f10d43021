"""For a run that may be cut short: its order, and going on where an earlier one stopped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.model import Outcome, Refusal, Result
from compile_suite.model.version import VERSION
from compile_suite.plugin.collection import keep_items, torch_version
from compile_suite.plugin.planned import PLANNED, Planned
from compile_suite.plugin.settings import Settings

if TYPE_CHECKING:
    from compile_suite.files.results import Provenance, Results

_DONE = "compile_suite_done"  # in a worker's input
_TIERS = ("default", "ops", "modules", "full")
_FAMILIES = ("cuda_graphs", "networks", "bugs", "autocast")  # those that differ most between devices


def earlier_results(settings: Settings, now: Provenance) -> Results:
    """Those in the results file. Raises ``Refusal`` if they may be of other code."""
    from compile_suite.files.results import Results, read_with_private

    if not (settings.json and settings.json.is_file()):
        return Results()
    earlier = read_with_private(settings.json)
    then, options = earlier.provenance, {mode.name: [*mode.compiler.options] for mode in settings.modes}
    release = _release(torch_version())
    others = {f"torch {cell.torch}" for cell in earlier.cells if _release(cell.torch) != release}
    if any(options.get(cell.mode, cell.backend_options) != cell.backend_options for cell in earlier.cells):
        others.add("other options for the backend")
    if not then or (then.version, then.commit) != (VERSION, now.commit):
        others.add("another commit, or another release of compile-suite")
    if earlier.cells and others:
        raise Refusal(f"cannot resume {settings.json}, which was made with {min(others)}; choose another name")
    earlier.cells = [cell for cell in earlier.cells if cell.outcome is not Outcome.INVALID]  # a full disk, say
    return earlier


def _release(version: str) -> str:
    return version.partition("+")[0]  # which a wheel's metadata may lack


class Resuming:
    def __init__(self, config: pytest.Config, settings: Settings, kept: list[Result]) -> None:
        own = [(cell.scenario, cell.device, cell.mode, cell.variation) for cell in kept]
        self._done, self._settings = getattr(config, "workerinput", {}).get(_DONE, own), settings

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_DONE] = self._done

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        yield  # last, so that shards are dealt as if nothing had run
        if self._settings.telling_first:
            _sort(items)
        done = {*map(tuple, self._done)}
        left = [it for it in items if PLANNED not in it.stash or _key(it.stash[PLANNED]) not in done]
        keep_items(config, items, left)


def _key(cell: Planned) -> tuple[str, ...]:
    return (cell.scenario, cell.place.device, cell.place.mode.name, cell.place.variation.name)


def _sort(items: list[pytest.Item]) -> None:
    """Within a tier the highest layer comes first, and one variant of every scenario before a second of any."""
    variants: Counter[object] = Counter()

    def order(item: pytest.Item) -> tuple[int, ...]:
        if not (cell := item.stash.get(PLANNED, None)):
            return ()
        mode, function = cell.place.mode, (cell.scenario.partition("[")[0], str(cell.place))
        variants[function] += 1
        height = len(mode.layers) * mode.compiles
        return (_rank(cell.options.tier, _TIERS), -height, variants[function], _rank(cell.family, _FAMILIES))

    items.sort(key=order)


def _rank(name: str, order: tuple[str, ...]) -> int:
    return order.index(name) if name in order else len(order)
