"""Whether a script that failed outside its compiled calls would also fail in eager. No torch.

Only running it again can tell. That run is confined, has no input, and stops once it has come further than the first.
"""

from __future__ import annotations

import contextlib
import itertools
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from compile_suite.execution.activity import doing
from compile_suite.execution.engine import Engine
from compile_suite.execution.jobs import Surroundings
from compile_suite.execution.launcher import Launcher
from compile_suite.files.secrets import Secrets, known_secrets, occurring
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Died, Lost
from compile_suite.model import Mode, Outcome, Result, Signature
from compile_suite.modes import AOT, DYNAMO, EAGER
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.script.starting import enter_as_python, run_as_main, shown_to_user


class Ending(NamedTuple):
    status: int = 0  # as a process would have it; 0 also for a run that came further
    words: str = ""
    error_type: str = ""  # or the name of a signal
    traceback: str = ""
    secrets: Secrets | None = None


class _CameFurther(BaseException):
    pass


@dataclass(frozen=True)
class Rerun:
    launcher: Launcher
    engine: Engine
    script: ScriptCalls
    calls: int  # that the first run made
    timeout: float

    def blame(self, own: Mode, device: str, status: int) -> Result | str:
        """A red cell, or else what to say of the failure."""
        try:
            if (eager := self._ending(EAGER)).status:
                return "it fails in eager too" if eager.status == status else _unclear(f"in eager {eager.words}")
            beneath: dict[str, Outcome | None] = {}
            for mode in (DYNAMO, AOT, own):
                if (ending := self._ending(mode)).status == status:
                    return self._cell(own, device, ending, beneath | ({} if mode is own else {mode.name: None}))
                beneath[mode.name] = Outcome.PASS
        except Lost as lost:
            return _unclear(str(lost))
        return _unclear("it does not fail")

    def _cell(self, own: Mode, device: str, ending: Ending, beneath: dict[str, Any]) -> Result:
        outcome = Outcome.CRASH if ending.status < 0 else Outcome.ERROR
        message = f"the script goes on in eager, but when compiled {ending.words}"
        result = self.engine.unrun(self.script.cell(own, device), outcome, message)
        result.signature, result.traceback = Signature(outcome=outcome, error_type=ending.error_type), ending.traceback
        result.beneath = {name: found or outcome for name, found in beneath.items()}
        result.secrets = occurring(self.script.secrets() | (ending.secrets or {}), repr(result))
        return result

    def _ending(self, mode: Mode) -> Ending:
        launcher, stem = self.launcher, self.launcher.new_stem()
        surroundings = launcher.surroundings(launcher.cache)
        running = request(_run, self.script.command, mode, self.calls, surroundings, stem)
        try:
            with doing(f"running it again in {mode.name}, confined"):
                server = launcher.server_with(self.script.early_variables)
                return server.ask(launcher.confining(running), stem, self.timeout)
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
