"""Runs cells, in an xdist worker or in a plain pytest process. It only reports: the controller judges and writes."""

from __future__ import annotations

import gc
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.model import Outcome, Refusal, Result
from compile_suite.plugin.collection import PLANNED
from compile_suite.plugin.settings import Settings

if TYPE_CHECKING:
    from compile_suite.execution.engine import Engine
    from compile_suite.execution.launcher import Launcher


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.refusal = ""  # why nothing can run here
        self._settings = settings
        self._launcher: Launcher | None = None
        self._engine: Engine | None = None
        self._needs: set[tuple[str, str]] = set()
        self._result: Result | None = None  # of the cell that has run and is not yet reported
        self._path: tuple[str, ...] = ()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        places = [item.stash[PLANNED].place for item in session.items if PLANNED in item.stash]
        self._needs = {(place.device, place.mode) for place in places}
        if places and not session.config.option.collectonly:
            from compile_suite.execution.launcher import Launcher

            # Now, so that no test's changes to the environment reach the processes that cells start from.
            self._path, settings = tuple(sys.path), self._settings
            self._launcher = Launcher(("pytest", *settings.imports), settings.cold, settings.in_process)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._launcher and not self._engine and not self.refusal:
            from compile_suite.execution.engine import Engine

            try:
                self._launcher.prepare(self._needs)
                self._engine = Engine(self._launcher, self._settings.timeout)
            except Refusal as refusal:
                self.refusal = str(refusal)
        yield
        if self.refusal:
            pytest.skip(self.refusal)  # the controller ends the run before anything counts this

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if PLANNED not in pyfuncitem.stash:
            return None
        from compile_suite.plugin import programs
        from compile_suite.reporting.terminal import explain

        assert self._engine
        try:
            program = programs.program_of(pyfuncitem, self._path)
            result = self._engine.run(programs.cell_of(pyfuncitem, self._settings), program)
            print(self._engine.output, end="")
        except Refusal as refusal:
            result = self._unrun(pyfuncitem, Outcome.INVALID, str(refusal))
        if result.outcome.fails:
            result.origin.update(programs.origin_of(pyfuncitem))
        self._result = result
        if not result.outcome.agrees and result.outcome is not Outcome.SKIP:
            if self._engine.exception:
                raise self._engine.exception  # so that --pdb opens in the scenario's frame
            if pyfuncitem.get_closest_marker("xfail"):
                pytest.fail(explain(result), pytrace=False)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self.refusal:
            report.compile_refusal = self.refusal
        elif PLANNED in item.stash and (call.when == "call" or (call.when == "setup" and not report.passed)):
            from compile_suite.model.results_file import result_to_json

            why = str(call.excinfo.value) or call.excinfo.typename if call.excinfo else ""
            outcome = Outcome.SKIP if report.skipped else Outcome.INVALID
            # A string, since xdist sends only exact builtin types.
            report.compile_result = result_to_json(self._result or self._unrun(item, outcome, why))
            self._result = None
        return report

    def _unrun(self, item: pytest.Item, outcome: Outcome, message: str) -> Result:
        from compile_suite.plugin.programs import cell_of

        assert self._launcher
        cell = cell_of(item, self._settings)
        return Result(**vars(cell), torch=self._launcher.torch_version, outcome=outcome, message=message)

    def pytest_sessionfinish(self) -> None:
        if self._launcher:
            self._launcher.close()
            gc.freeze()  # pytest and Python would each walk torch's objects several times on the way out
