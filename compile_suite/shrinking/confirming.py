"""Runs a written script, in a process that has imported torch and nothing of the user's program."""

from __future__ import annotations

import contextlib
import runpy
import shutil
import sys
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

from compile_suite.execution.launcher import Launcher
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Died, Lost, TimedOut, read_output
from compile_suite.model import Outcome, Signature
from compile_suite.repro.confirm import BISECT_RUNS, bisected


class Ending(NamedTuple):
    agrees: bool
    error_type: str = ""  # of an error before the comparison


class Confirming:
    def __init__(
        self, launcher: Launcher, script: Path, signature: Signature, timeout: float, confined: bool = False
    ) -> None:
        self.output, self._confined = "", confined
        self._launcher, self._script, self._signature = launcher, str(script.absolute()), signature
        self._scratch = launcher.new_stem().parent  # so that a script which dies leaves nothing elsewhere
        self._timeout = timeout + 60  # the script of a hang has an alarm of its own

    def shows_failure(self) -> bool:
        """It must pass with compilation turned off, so that an error of its own is not taken for the failure."""
        try:
            if not self._ask(request(_run, self._script, self._scratch, False), self._timeout).agrees:
                return False
        except Lost:
            return False
        try:
            ending = self._ask(request(_run, self._script, self._scratch, True), self._timeout)
        except (Died, TimedOut) as lost:
            self.output += f"{lost}\n{lost.stack}"
            if self._signature.outcome is Outcome.TIMEOUT:
                return lost.signal == "SIGALRM"
            return self._signature == Signature(outcome=Outcome.CRASH, error_type=lost.signal)
        return self._signature.kind is not None and ending == Ending(False, self._signature.error_type)

    def culprit(self) -> str:
        def bisect() -> str:
            with contextlib.suppress(Lost):
                return self._ask(
                    request(_bisect, self._script, self._scratch), self._timeout * BISECT_RUNS, self.output
                )
            return ""

        return bisected(self._signature.outcome, bisect)

    def _ask(self, question: Request[Reply], timeout: float, output: str = "") -> Reply:
        stem = self._launcher.new_stem()
        question = self._launcher.confining(question) if self._confined else question
        try:
            return self._launcher.server.ask(question, stem, timeout)
        finally:
            self.output = output or read_output(stem)
            shutil.rmtree(stem.parent, ignore_errors=True)


def _run(script: str, scratch: Path, compiles: bool) -> Ending:
    """A script's last line is its comparison, so an error from there means that the results differ."""
    import torch

    from compile_suite.standalone.compiler import caching_in

    sys.argv[:] = [script]
    torch.compiler.reset()
    stance = torch.compiler.set_stance("default" if compiles else "force_eager")
    try:
        with stance, tempfile.TemporaryDirectory(dir=scratch) as caches, caching_in(caches):
            runpy.run_path(script, run_name="__main__")
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == script]
        compares = frames and frames[0].lineno == len(Path(script).read_bytes().splitlines())
        print(f"{type(error).__name__}: {error}")
        return Ending(False, "" if compares else type(error).__name__)
    return Ending(True)


def _bisect(script: str, scratch: Path) -> str:
    from compile_suite.standalone.runtime import bisect

    return bisect(lambda: _run(script, scratch, True).agrees)
