"""What ``-n auto`` means, and the GPU of each worker."""

from __future__ import annotations

import os
from collections.abc import Generator
from typing import Any

import pytest

from compile_suite.model import Refusal
from compile_suite.model.options import parse_devices
from compile_suite.plugin.settings import Settings

_VARIABLES = "compile_suite_variables"  # in a worker's input


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> Generator[None, int, int]:
    """xdist counts the host's cores. A number that the user gave, in a variable or a hook, stands."""
    count = yield
    if (
        "PYTEST_XDIST_AUTO_NUM_WORKERS" in os.environ
        or len(config.hook.pytest_xdist_auto_num_workers.get_hookimpls()) > 2
    ):
        return count
    from compile_suite.execution.workers import fitting_workers

    try:
        devices = parse_devices(config.option.compile_device or "cpu")
    except Refusal:  # it is refused with the other options
        return count
    return min(count, fitting_workers(devices, tuple(config.option.compile_import), in_pytest=True))


class Spreading:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._settings, self._started = settings, 0
        os.environ.update(getattr(config, "workerinput", {}).get(_VARIABLES, {}))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        from compile_suite.execution.workers import can_spread, gpu_variables

        if node.gateway.spec.popen and can_spread(self._settings.devices):
            node.workerinput[_VARIABLES] = gpu_variables(self._started, self._settings.imports)
            self._started += 1
