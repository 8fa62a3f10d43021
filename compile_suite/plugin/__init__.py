"""The pytest plugin. It loads in every pytest run of its users, so it imports little, and never torch."""

from __future__ import annotations

import pytest

from compile_suite.model import Refusal
from compile_suite.plugin.collection import Collection
from compile_suite.plugin.controller import Controller
from compile_suite.plugin.discovery import Discovery
from compile_suite.plugin.resuming import Resuming
from compile_suite.plugin.settings import MARKERS, Settings, add_options
from compile_suite.plugin.sharing import Sharing
from compile_suite.plugin.spreading import Spreading, pytest_xdist_auto_num_workers
from compile_suite.plugin.worker import Worker

__all__ = ["pytest_addoption", "pytest_configure", "pytest_xdist_auto_num_workers"]


def pytest_addoption(parser: pytest.Parser) -> None:
    add_options(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    try:
        settings = Settings.of(config)
    except Refusal as refusal:
        pytest.exit(f"compile-suite: {refusal}", returncode=2)
    worker = Worker(settings)
    controller = None if hasattr(config, "workerinput") else Controller(config, settings)
    parts: list[object] = [Spreading(config, settings), Discovery(settings), Collection(settings), worker, controller]
    parts += [Sharing(settings)] if controller else []
    if settings.resume or settings.telling_first:
        parts.append(Resuming(config, settings, controller.results if controller else []))
    if settings.replay:
        from compile_suite.plugin.replay import ReplayPlugin

        parts.append(ReplayPlugin(config, settings, worker, controller))
    for part in filter(None, parts):
        config.pluginmanager.register(part, f"compile-suite-{type(part).__name__.lower()}")
