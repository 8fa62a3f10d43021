"""Runs a written script, in a process that has imported torch and nothing of the user's program."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType

from compile_suite.execution.launcher import Launcher
from compile_suite.execution.ranks import gather_output, on_each
from compile_suite.isolation.messages import Reply, Request, request
from compile_suite.isolation.process import Died, Lost, TimedOut, read_output
from compile_suite.model import Outcome, Signature
from compile_suite.model.rank import Rank, ranks_in
from compile_suite.scripts.writing import CONFINING, Script

_BISECT_RUNS = 40
_DIFFERS = "the two runs differ"  # in place of the class of an error, where the comparison itself fails


@dataclass
class Confirming:
    launcher: Launcher
    path: Path
    script: Script
    signature: Signature
    timeout: float  # of one run of the program
    confined: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    output: str = ""
    obstacle: str = ""  # how it fails with nothing compiled, if it does

    def shows_failure(self) -> bool:
        """It must pass with nothing compiled, so that an error of its own is not taken for the failure."""
        expected = self.signature
        try:
            self.obstacle = self._ask(self.script.control)
        except Lost as lost:
            self.obstacle = str(lost)
        if self.obstacle:
            return False
        try:
            ending = self._ask(self.script.text)
        except (Died, TimedOut) as lost:
            self.output += f"{lost}\n{lost.stack}"
            if expected.outcome is Outcome.TIMEOUT:
                return lost.signal == "SIGALRM"
            return expected == Signature(outcome=Outcome.CRASH, error_type=lost.signal)
        is_error = expected.outcome is Outcome.ERROR
        return expected.kind is not None and ending == (expected.error_type if is_error else _DIFFERS)

    def culprit(self) -> str:
        """The part of Inductor that is at fault."""
        if (outcome := self.signature.outcome) in (Outcome.CRASH, Outcome.TIMEOUT):
            return f"nothing: the bisector runs in one process, so it cannot follow a {outcome}"
        if self.script.ranks:
            return "nothing: the bisector runs in one process, and this needs ranks"
        output = self.output
        try:
            return self._ask(self.script.text, bisects=True)
        except Lost:
            return "nothing: the bisector failed"
        finally:
            self.output = output

    def _ask(self, text: str, bisects: bool = False) -> str:
        stem = self.launcher.new_stem()  # all that a script which dies leaves is in its folder
        text = text.replace(f"    {CONFINING}\n", "    pass\n")  # the launcher does that, and only once
        run = _Run(text, str(self.path.absolute()), self.script.comparison, stem.parent, dict(self.variables))
        # The program runs up to four times, in eager and to fill caches too. The script of a hang has its own alarm.
        timeout = (4 * self.timeout + 60) * (_BISECT_RUNS if bisects else 1)
        server, ranks = self.launcher.server_with(self.script.early_variables), ranks_in(stem.parent, self.script.ranks)

        def on(rank: Rank) -> str:
            own = replace(run, variables={**run.variables, **rank.variables, "REPRO_MEETING": str(rank.folder)})
            return server.ask(request(own.ending), rank.stem_like(stem), timeout)

        try:
            if not ranks:
                return server.ask(self._guarded(request(run.bisect if bisects else run.ending)), stem, timeout)
            endings = on_each(ranks, on)
            return next((it for it in (_DIFFERS, self.signature.error_type) if it and it in endings), max(endings))
        finally:
            if ranks:
                gather_output(ranks, stem)
            self.output = read_output(stem)
            shutil.rmtree(stem.parent, ignore_errors=True)

    def _guarded(self, question: Request[Reply]) -> Request[Reply]:
        return self.launcher.confining(question) if self.confined else question


@dataclass(frozen=True)
class _Run:
    """Its methods are called in the child."""

    text: str
    path: str
    comparison: str
    scratch: Path
    variables: dict[str, str]

    def ending(self) -> str:
        """Empty if the script passes, and otherwise how it fails."""
        import torch

        main = sys.modules["__main__"] = ModuleType("__main__")
        sys.argv[:], main.__file__ = [self.path], self.path
        os.environ.update(self.variables, TORCHINDUCTOR_CACHE_DIR=tempfile.mkdtemp(dir=self.scratch))
        torch.compiler.reset()
        try:
            exec(compile(self.text, self.path, "exec", dont_inherit=True), vars(main))
        except (Exception, SystemExit) as error:
            print(f"{type(error).__name__}: {error}")
            lines = [it.lineno for it in traceback.extract_tb(error.__traceback__) if it.filename == self.path]
            compares = lines and self.text.split("\n")[(lines[-1] or 0) - 1].strip() == self.comparison
            return _DIFFERS if compares else type(error).__name__
        return ""

    def bisect(self) -> str:
        from torch._inductor.compiler_bisector import CompilerBisector

        caches = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(self.scratch)

        def agrees() -> bool:
            ending = self.ending()
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = caches
            return not ending

        found = CompilerBisector.do_bisect(agrees)
        parts = [found.backend, found.subsystem, found.debug_info] if found else ["no failure"]
        return ", ".join(dict.fromkeys(" ".join(str(part).split()) for part in parts if part))
