"""Whether a script that failed outside its compiled calls would also fail in eager. No torch.

Only running it again can tell. That run is confined, has no input, and stops once it has come further than the first.
"""

from __future__ import annotations

import contextlib
import itertools
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from compile_suite.execution.activity import doing
from compile_suite.execution.jobs import Surroundings
from compile_suite.files.secrets import Secrets, known_secrets, occurring
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Died, Lost
from compile_suite.model import Mode, Outcome, Result, Signature
from compile_suite.modes import AOT, DYNAMO, EAGER
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.script.starting import enter_as_python, run_as_main, shown_to_user
from compile_suite.standalone.kernel import has_seccomp, landlock_version


class Ending(NamedTuple):
    status: int = 0  # as a process would have it; 0 also for a run that came further
    words: str = ""
    error_type: str = ""  # or the name of a signal
    traceback: str = ""
    secrets: Secrets | None = None

    @property
    def outcome(self) -> Outcome:
        return Outcome.CRASH if self.status < 0 else Outcome.ERROR if self.status else Outcome.PASS


class _CameFurther(BaseException):
    pass


@dataclass(frozen=True)
class Rerun:
    checkers: Checkers
    script: ScriptCalls
    calls: int  # that the first run made

    def blame(self, own: Mode, device: str, status: int, error_type: str) -> Result | str:
        """A red cell, or else what to say of the failure. ``error_type`` is the class that ended it, if one did."""

        def is_alike(ending: Ending) -> bool:
            return (ending.status, ending.error_type * bool(error_type)) == (status, error_type)

        if not (landlock_version() and has_seccomp()):
            return "cannot tell whether it fails in eager too, since this system cannot confine a whole script"
        try:
            if (eager := self._ending(EAGER)).status:
                return "it fails in eager too" if is_alike(eager) else _unclear(f"in eager {eager.words}")
            beneath = {}
            for mode in (DYNAMO, AOT, own):
                ending = self._ending(mode)
                if mode is not own and (not ending.status or is_alike(ending)):
                    beneath[mode.name] = ending.outcome
                if is_alike(ending):
                    return self._cell(own, device, ending, beneath)
        except Lost as lost:
            return _unclear(str(lost))
        return _unclear("it does not fail in the same way")

    def _cell(self, own: Mode, device: str, ending: Ending, beneath: dict[str, Outcome]) -> Result:
        message = f"the script goes on in eager, but when compiled {ending.words}"
        result = self.checkers.engine.unrun(self.script.cell(own, device), ending.outcome, message)
        result.signature = Signature(outcome=ending.outcome, error_type=ending.error_type)
        result.beneath, result.traceback = beneath, ending.traceback
        result.secrets = occurring(self.script.secrets() | (ending.secrets or {}), repr(result))
        return result

    def _ending(self, mode: Mode) -> Ending:
        launcher = self.checkers.launcher
        stem, surroundings = launcher.new_stem(), launcher.surroundings(launcher.cache)
        running = request(_run, self.script.command, mode, self.calls, surroundings, stem)
        try:
            with doing(f"running it again in {mode.name}, confined"):
                server = launcher.server_with(self.script.early_variables)
                return server.ask(launcher.confining(running), stem, self.checkers.timeout)
        except Died as died:
            return Ending(died.status, str(died), died.signal, died.stack)


def _unclear(why: str) -> str:
    return f"cannot tell whether it fails in eager too: when it is run again, confined, {why}"


def _run(command: tuple[str, ...], mode: Mode, most_calls: int, surroundings: Surroundings, stem: Path) -> Ending:
    from compile_suite.sources.script import rerunning

    calls = itertools.count(1)

    def count() -> None:
        if next(calls) > most_calls:
            raise _CameFurther

    enter_as_python(command)
    try:
        with rerunning.forcing(mode, count, surroundings, stem), contextlib.suppress(_CameFurther):
            run_as_main(command)
    except SystemExit as leaving:
        status = leaving.code if isinstance(leaving.code, int) else int(leaving.code is not None)
        return Ending(status % 256, f"it exits with status {status}", "SystemExit")
    except Exception as error:
        shown = shown_to_user(traceback.TracebackException.from_exception(error))
        words = f"it raises {type(error).__name__}: {str(error).strip().partition(chr(10))[0][:400]}"
        place = rerunning.users_place(shown.stack)
        return Ending(1, words + place, type(error).__name__, "".join(shown.format()), known_secrets())
    return Ending()
