"""One start of torch for all of xdist's local workers, made while they collect."""

from __future__ import annotations

import contextlib
import itertools
import os
from pathlib import Path
from typing import Any

import pytest

from compile_suite.model import Refusal
from compile_suite.plugin.settings import Settings

AHEAD = ("pytest",)  # what every scenario's file will import

_OFFER = "compile_suite_offer"  # in a worker's input
_PER_WORKER = ("PYTEST_", "PYTHONPATH", "COLUMNS", "LINES", "TORCHINDUCTOR_CACHE_DIR")


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith(_PER_WORKER)}


def offered(config: pytest.Config) -> Path | None:
    """Torch reads variables when it is imported, so a worker whose files have set some starts its own."""
    address, variables = getattr(config, "workerinput", {}).get(_OFFER, ("", None))
    return Path(address) if variables == _variables() else None


class Sharing:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._closing = settings, contextlib.ExitStack()
        self._offer: tuple[str, dict[str, str]] | None = None

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: list[Any]) -> None:
        settings = self._settings
        is_plain = settings.devices == ("cpu",) and not (settings.in_process or settings.replay)
        if is_plain and any(spec.popen for spec in specs) and self._expects_scenarios():
            from compile_suite.execution.launcher import Launcher

            with contextlib.suppress(Refusal, OSError):  # each worker then starts its own, and says what is wrong
                launcher = Launcher(settings.imports, settings.cold, ahead=AHEAD)
                self._closing.callback(launcher.close)
                self._offer = (str(launcher.lend([("cpu", mode) for mode in settings.modes])), _variables())

    def _expects_scenarios(self) -> bool:
        """Nothing is collected yet, and a run without scenarios must not pay for torch."""
        records = (self._settings.baselines.glob("*/" * depth + "*.expect") for depth in range(4))
        return self._settings.only or any(itertools.chain(*records))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._offer and node.gateway.spec.popen and not node.gateway.spec.python:
            node.workerinput[_OFFER] = self._offer

    def pytest_unconfigure(self) -> None:
        self._closing.close()
