"""Runs cells, in an xdist worker or in a plain pytest process. It writes no file of the user's."""

from __future__ import annotations

import gc
import sys
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.model import Mode, Outcome, Policy, Refusal, Result
from compile_suite.plugin.planned import PLANNED
from compile_suite.plugin.settings import Settings
from compile_suite.plugin.sharing import AHEAD, offered

if TYPE_CHECKING:
    from compile_suite.execution.engine import Engine
    from compile_suite.execution.launcher import Launcher
    from compile_suite.expectations.judge import Judge

XFAILS = "compile_suite_xfails"  # in a remote worker's input


class Worker:
    def __init__(self, settings: Settings) -> None:
        self.refusal = ""  # why nothing can run here
        self._settings = settings
        self._launcher: Launcher | None = None
        self._lender: Path | None = None
        self._engine: Engine | None = None
        self._judge: Judge | None = None
        self._needs: set[tuple[str, Mode]] = set()
        self._result: Result | None = None  # of the cell that has run and is not yet reported
        self._sent_core = False
        self._path: tuple[str, ...] = ()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        places = [item.stash[PLANNED].place for item in session.items if PLANNED in item.stash]
        self._needs = {(place.device, place.mode) for place in places}
        if places and not session.config.option.collectonly:
            from compile_suite.execution.launcher import Launcher

            # Now, so that no test's changes to the environment reach the processes that cells start from.
            self._path, settings = tuple(sys.path), self._settings
            try:
                self._launcher = Launcher(settings.imports, settings.cold, settings.in_process, ahead=AHEAD)
                self._lender = offered(session.config)
            except Refusal as refusal:
                self.refusal = str(refusal)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        if self._launcher and not self._engine and not self.refusal:
            from compile_suite.execution.engine import Engine
            from compile_suite.execution.runner import ForkingRunner

            try:
                self._launcher.prepare(self._needs, self._lender)
                self._engine = Engine(ForkingRunner(self._launcher), self._settings.timeout)
            except Refusal as refusal:
                self.refusal = str(refusal)
        yield
        if self.refusal:
            pytest.skip(self.refusal)  # the controller ends the run before anything counts this

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        if PLANNED not in pyfuncitem.stash:
            return None
        from compile_suite.plugin.programs import source_of_item, with_arguments

        assert self._engine
        place, source = pyfuncitem.stash[PLANNED].place, source_of_item(pyfuncitem, self._settings, self._path)
        try:
            self._result = with_arguments(source, pyfuncitem).check(self._engine, place.mode, place.device)
            print(self._engine.output, end="")
        except Refusal as refusal:
            self._result = self._engine.unrun(source.cell(place.mode, place.device), Outcome.INVALID, str(refusal))
        self._end_test(pyfuncitem, replace(self._result), source.policy, self._engine.exception)
        return True

    def _end_test(self, item: pytest.Item, result: Result, policy: Policy, raised: BaseException | None) -> None:
        """Tell pytest the verdict now, as far as it is known here. The controller has the last word."""
        from compile_suite.expectations.baselines import accepting
        from compile_suite.expectations.judge import Judge
        from compile_suite.expectations.xfails import Xfail
        from compile_suite.plugin.reports import end_test

        sent = getattr(item.config, "workerinput", {}).get(XFAILS)
        marked = item.get_closest_marker("xfail")
        if result.outcome.agrees and (sent is not None or marked):
            return  # it hangs on baselines, which a remote worker lacks and a mark must not excuse
        try:
            xfails = None if sent is None else [Xfail(**entry) for entry in sent]
            self._judge = self._judge or Judge(self._settings.baselines, accepting() and sent is None, xfails)
            self._judge.judge(result, policy)
        except Refusal as refusal:
            self.refusal = str(refusal)
        if raised and not result.ok:
            raise raised  # so that --pdb opens in the scenario's frame
        end_test(result)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
        report = yield
        if self.refusal:
            report.compile_refusal = self.refusal
        elif PLANNED in item.stash and (call.when == "call" or (call.when == "setup" and not report.passed)):
            from compile_suite.files.results import result_to_json

            result, self._result = self._result or self._unrun(item, call, report.skipped), None
            report.compile_result = result_to_json(result)  # a string, since xdist sends only exact builtin types
            if item.stash[PLANNED].subject and not self._sent_core:
                report.compile_core, self._sent_core = self._core_operators(), True
            report.compile_marked = item.get_closest_marker("xfail") is not None
        return report

    def _core_operators(self) -> dict[str, str]:
        """From this worker's torch, which the controller's need not be."""
        from compile_suite.sources.conformance.program import core_operators

        assert self._launcher
        return self._launcher.ask(core_operators())

    def _unrun(self, item: pytest.Item, call: pytest.CallInfo[None], skipped: bool) -> Result:
        from compile_suite.plugin.programs import source_of_item

        assert self._engine and isinstance(item, pytest.Function)
        place = item.stash[PLANNED].place
        cell = source_of_item(item, self._settings, self._path).cell(place.mode, place.device)
        why = str(call.excinfo.value) or call.excinfo.typename if call.excinfo else ""
        return self._engine.unrun(cell, Outcome.SKIP if skipped else Outcome.INVALID, why)

    def pytest_sessionfinish(self) -> None:
        if self._launcher:
            self._launcher.close()
            gc.freeze()  # pytest and Python would each walk torch's objects several times on the way out
