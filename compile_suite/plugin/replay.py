"""``--compile-replay``: workers record while the tests run, and the controller then replays."""

from __future__ import annotations

import contextlib
import os
import pickle
import time
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

from compile_suite.execution.launcher import Launcher
from compile_suite.expectations.baselines import accepting
from compile_suite.files.results import Column
from compile_suite.files.secrets import remember, watching_variables
from compile_suite.model import Refusal, Result, patterns
from compile_suite.model.variation import cell_id, column_name, columns
from compile_suite.plugin.controller import Controller
from compile_suite.plugin.reports import rewrite
from compile_suite.plugin.selection import deals, no_match, unmatched
from compile_suite.plugin.settings import Settings
from compile_suite.plugin.worker import Worker
from compile_suite.reporting.replay import replay_summary
from compile_suite.sources.replay.calls import Caps, Recorded
from compile_suite.sources.replay.cells import Replay
from compile_suite.standalone.kernel import guard_in_force

if TYPE_CHECKING:
    from compile_suite.sources.replay.recorder import Recorder

_OUTPUT = "compile_suite_replay"


class ReplayPlugin:
    def __init__(
        self, config: pytest.Config, settings: Settings, worker: Worker, controller: Controller | None
    ) -> None:
        self._config, self._settings, self._worker, self._controller = config, settings, worker, controller
        self._recorder: Recorder | None = None
        self._caps = Caps.given(settings.replay_calls) if settings.replay_calls else Caps()
        self._recorded = Recorded(self._caps)
        self._results: list[Result] = []
        self._started, self._cost = time.monotonic(), ""
        if controller and config.option.compile_baselines and not (settings.baselines.exists() or accepting()):
            controller.refuse(f"there is no baselines folder {settings.baselines}; EXPECTTEST_ACCEPT=1 makes it")
        watching = contextlib.ExitStack()
        watching.enter_context(watching_variables())
        config.add_cleanup(watching.close)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        from compile_suite.sources.replay.package import Package
        from compile_suite.sources.replay.recorder import Recorder

        tests = {item.module.__name__ for item in session.items if isinstance(item, pytest.Function)}
        settings = self._settings
        try:
            package = Package(settings.replay, tests)
            self._recorder = Recorder(package, self._caps, settings.replay_bytes, settings.replay_excluded)
        except Refusal as refusal:
            self._worker.refusal = str(refusal)
            if self._controller:
                self._controller.refuse(refusal)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        if self._recorder:
            path = os.path.relpath(item.path, self._config.invocation_params.dir)
            self._recorder.begin("::".join([path, *item.nodeid.split("::")[1:]]))
        try:
            return (yield)
        finally:
            if self._recorder:
                self._recorder.begin("")

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if sent := getattr(node, "workeroutput", {}).pop(_OUTPUT, None):
            self._recorded.merge(pickle.loads(sent))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        outcome = yield
        if self._recorder:
            self._recorded.merge(self._recorder.finish())
        if not self._controller:
            self._config.workeroutput[_OUTPUT] = pickle.dumps(self._recorded)  # type: ignore[attr-defined]
        elif not self._config.option.collectonly and not self._controller.selection.refusals:
            try:
                self._replay(session, self._controller)
            except Refusal as refusal:
                self._controller.refuse(refusal)
        return outcome

    def _replay(self, session: pytest.Session, controller: Controller) -> None:
        settings = self._settings
        if not (recorded := self._recorded.names()):
            missed = ", ".join(f"{count} {why}" for why, count in self._recorded.not_recorded.items())
            raise Refusal(f"no call into {settings.replay} was recorded" + (f" (calls: {missed})" if missed else ""))
        if strays := unmatched(controller.selection.unmatched, recorded):
            raise Refusal("; ".join(no_match(pattern, recorded) for pattern in strays))
        names = [name for name in recorded if any(patterns.matches(p, name) for p in settings.scenarios or ["*"])]
        if not names:
            raise Refusal(f"no recorded callable of {settings.replay} matches {', '.join(settings.scenarios)}")
        if not (modes := tuple(mode for mode in settings.modes if mode.compiler.owed.values)):
            raise Refusal("replay has no fake mode")
        chosen = columns(modes, settings.variations)
        remember(self._recorded.secrets)
        replay = Replay(settings.replay, self._recorded, chosen, self._caps, settings.rerun_flags)
        if settings.shard:
            index, count = settings.shard
            titles = [column_name(mode.name, variation) for variation, mode in chosen]
            dealt = deals((title, name, n % count + 1) for title in titles for n, name in enumerate(names))
            controller.replay_columns = [
                Column(mode=mode, device=device, deal=deal)
                for mode, deal in dealt.items()
                for device in sorted({device for _, device in replay.tasks(names)})
            ]
            names = names[index - 1 :: count]
        began, cpu = time.monotonic(), _cpu_seconds()
        workers = len(self._config.getoption("tx", None) or ()) or 1
        session.testscollected += len(chosen) * len(replay.tasks(names))
        with (
            contextlib.closing(Launcher(settings.imports, settings.cold)) as launcher,  # pytest's cannot be confined
            contextlib.closing(replay.results(launcher, settings.timeout, workers, names)) as results,
        ):
            for result in results:
                self._report(result, controller)
                if session.shouldfail:
                    break
        controller.replay = replay.coverage()
        self._cost = (
            f"the tests took {began - self._started:.0f} s with recording, and their replay "
            f"{time.monotonic() - began:.0f} s ({_cpu_seconds() - cpu:.0f} CPU seconds)"
        )
        if self._results and not any(
            result.outcome.agrees or not result.ok or result.xfail for result in self._results
        ):
            controller.selection.refusals.append(
                f"no call into {settings.replay} could be replayed, so nothing was compared"
            )

    def _report(self, result: Result, controller: Controller) -> None:
        """Tell pytest of the cell as of a test that ran, so that the terminal and --junitxml have it."""
        controller.judge(result)
        controller.keep(result)
        self._results.append(result)
        name = f"{result.scenario}[{cell_id(result.device, result.mode, result.variation)}]"
        nodeid, location, hook = f"replay::{name}", ("replay", 0, name), self._config.hook
        hook.pytest_runtest_logstart(nodeid=nodeid, location=location)
        for when in ("setup", "call", "teardown"):
            report = pytest.TestReport(nodeid, location, {}, "passed", None, when)
            if when == "call":
                report.duration = result.seconds
                rewrite(report, result)
            hook.pytest_runtest_logreport(report=report)
        hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._controller and (coverage := self._controller.replay) and not terminalreporter.no_summary:
            terminalreporter.section(f"compile-suite replay of {coverage['package']}")
            terminalreporter.line(replay_summary(self._results, coverage, self._config.get_verbosity() > 0))
            for pattern in self._settings.replay_excluded:
                if not any(patterns.covers(pattern, name) for name in self._recorded.excluded):
                    terminalreporter.line(f"excluded nothing: {pattern!r}; a name begins with {coverage['package']}.")
            terminalreporter.line(f"the replayed calls were confined by {guard_in_force()}; {self._cost}")


def _cpu_seconds() -> float:
    """With those of the children that have ended."""
    return sum(os.times()[:4])
