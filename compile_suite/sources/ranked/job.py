"""Runs a script on several ranks, with its twin and its checks beside it, and concludes. No torch."""

from __future__ import annotations

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from compile_suite.execution.activity import doing
from compile_suite.execution.effects import Effect, conclude_confined, effects_of
from compile_suite.execution.merging import is_of_a_peer
from compile_suite.execution.ranks import DEADLOCK_SECONDS, Deadlock, unlike_graphs, whereabouts
from compile_suite.execution.runner import ForkingRunner
from compile_suite.execution.runs import Runs
from compile_suite.files.secrets import occurring, remember
from compile_suite.isolation.patience import check_patience, until
from compile_suite.isolation.process import Lost
from compile_suite.isolation.signals import Ended, run_in_foreground
from compile_suite.model import Outcome, Refusal, Result, Signature
from compile_suite.model.rank import ranks_in
from compile_suite.model.result import Sample
from compile_suite.modes import EAGER
from compile_suite.sources.ranked.checker import Checker
from compile_suite.sources.ranked.journal import PAUSE, Journal
from compile_suite.sources.ranked.program import ScriptOnRanks
from compile_suite.sources.script.checkers import Checkers

_SILENT_SECONDS = 15
_ELSEWHERE = "not compared: calls from another thread or process than a rank's main one"


class RankedJob:
    def __init__(self, program: ScriptOnRanks, checkers: Checkers, is_own: bool) -> None:
        self._checkers, self.journal = checkers, Journal(checkers.launcher.new_stem().parent)
        self.checker = Checker(program, self.journal, checkers, is_own)
        self._ranks = ranks_in(self.journal.folder, program.options.ranks)
        self._twin_ending, self._effects = "", list[Effect]()  # how the twin failed, if it did, and what it tried
        self._hang, self._status, self._over_at = "", 0, math.inf  # of the script
        self._told: list[str] = []  # of calls that take long
        self.journal.shelf.mkdir()

    @property
    def was_stopped(self) -> bool:
        return (self.journal.folder / "stopped").exists()

    @property
    def calls(self) -> int:
        return max(self.journal.marked(f"calls-{rank.number}") or 0 for rank in self._ranks)

    def run(self, most_calls: int, longest_call: float) -> None:
        """The twin goes first as far as its first call, so that it finds the files as the script will."""
        abandoned, runner = threading.Event(), ForkingRunner(self._checkers.launcher)

        def patiently(work: Callable[..., None], *arguments: object) -> None:
            with until(abandoned.is_set):
                work(*arguments)

        with ThreadPoolExecutor(2) as threads:
            try:
                twin = threads.submit(patiently, self._run_twin, runner)
                self._wait_for_twin(twin)
                checking = threads.submit(patiently, self._check_all, twin)
                ended = self._run_script(most_calls, longest_call)
                if {*ended.signals} == {signal.SIGINT} and self.calls:  # it was meant for the script
                    (self.journal.folder / "stopped").touch()
                else:
                    ended.raise_if_stopped()
                self._status, self._over_at = ended.status * (not self.was_stopped), time.time()
                self.journal.mark("over")
                checking.result()
            finally:
                abandoned.set()
                self.journal.mark("closed")

    def _wait_for_twin(self, twin: Future[None]) -> None:
        deadline = time.monotonic() + self._checkers.timeout
        with self._checkers.progress.following(self.checker.program.scenario), doing("starting its eager twin"):
            while not (twin.done() or self._twin_ending or time.monotonic() > deadline):
                if all(ready := [self.journal.marked(f"ready-{rank.number}") for rank in self._ranks]):
                    self.checker.program = replace(self.checker.program, libraries=(*ready[0],))
                    return
                if any(ready) and deadline > time.monotonic() + DEADLOCK_SECONDS:  # the others may never compile
                    deadline = time.monotonic() + DEADLOCK_SECONDS
                time.sleep(0.05)

    def _run_twin(self, runner: ForkingRunner) -> None:
        """One that fails before its first call may have lacked a file that the script then fetches."""
        program = replace(self.checker.program, follows=self.journal)
        for is_last in (False, True):
            runs = Runs(runner, program, "cpu", math.inf)
            try:
                recording = runs.make(EAGER, stem := runs.new_stem())
                self._twin_ending = recording.invalid or recording.unexpected.removeprefix("the end: ")
            except (Lost, Refusal) as lost:
                self._twin_ending = str(lost)
            self._effects = effects_of(stem)
            if is_last or not self._twin_ending or self.journal.marked("ready-0"):
                return
            while not self.journal.event(0, 1):
                check_patience()
                if self.journal.marked("over"):
                    return
                time.sleep(0.05)

    def _run_script(self, most_calls: int, longest_call: float) -> Ended:
        program, folder, deadlock = self.checker.program, self.journal.folder, Deadlock(self._ranks)
        launching = [f"--nproc-per-node={len(self._ranks)}", "--local-addr=127.0.0.1", f"--log-dir={folder}/torchrun"]
        launching += ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={folder}/launcher"]
        own = [str(folder), str(most_calls), str(program.seed), " ".join(self._checkers.launcher.imports)]
        variables = {"PYTHONHASHSEED": "0", **os.environ, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}

        def hangs() -> bool:
            """While a check goes on, the ranks wait for it."""
            quiet = time.monotonic() - self.checker.last_active
            running = [it for it in self.checker.unchecked() if not it.has_ended] if quiet > 1 else []
            if not self.checker.is_busy and quiet > DEADLOCK_SECONDS and deadlock.holds():
                self._hang = f"the ranks hang: {deadlock.description}"
            elif any(time.time() - it.folder.stat().st_mtime > longest_call for it in running):
                self._hang = f"no answer in {longest_call:g} s: {whereabouts(self._ranks)}"
            elif running and quiet > _SILENT_SECONDS * 4 * (len(self._told) + 1) and not self.checker.is_busy:
                self._told.append(f"{running[0].title} has taken {quiet:.0f} s: {whereabouts(self._ranks)}")
                self._checkers.progress.say(self._told[-1] + "; --timeout ends such a call" * (not self._told[1:]))
            return bool(self._hang)

        command = [sys.executable, "-m", "torch.distributed.run", *launching, "-m", "compile_suite.sources.ranked"]
        return run_in_foreground([*command, *own, *program.command], must_stop=hangs, env=variables)

    def _check_all(self, twin: Future[None]) -> None:
        told = None
        try:
            while not (self.checker.column.red or self.journal.marked("lost")):
                check_patience()
                has_left, is_over = twin.done(), self._over_at < math.inf
                if self.checker.advance():
                    continue
                owed = [it for it in self.checker.unchecked() if it.has_ended]
                waited = time.time() - min([self._over_at, *(it.folder.stat().st_mtime for it in owed)])
                waited = min(waited, time.monotonic() - self.checker.last_active)
                # Of a script that failed, it matters whether the twin does too.
                if (has_left and (owed or is_over)) or (is_over and not (owed or self._status or self._hang)):
                    break
                if waited > self._checkers.timeout:
                    self._twin_ending = f"no answer in {self._checkers.timeout:g} s"
                    break
                if owed and waited > _SILENT_SECONDS and told != owed[0].title:
                    told = owed[0].title
                    self._checkers.progress.say(f"waiting for the eager twin to make {told}")
                time.sleep(PAUSE)
        finally:
            self.journal.mark("closed")  # or the script would wait for ever
            self._checkers.close_standing()

    def result(self) -> Result | str:
        """The cell of the script's own run. Or else what to say of a failure that is not the compiler's."""
        checker = self.checker
        for rank in self._ranks:
            remember(self.journal.marked(f"secrets-{rank.number}") or {})
        found = checker.column.red or self._lost() or self._of_failure() or self._green()
        if isinstance(found, Result):
            found.notes += [it for it in unlike_graphs(self._ranks) if it not in found.notes]
            found.sample = Sample(seen=self.calls, checked=max([found.calls, *checker.calls.values()]))
            found.secrets |= occurring(checker.program.secrets(), repr(replace(found, origin={})))
        return found

    def _lost(self) -> Result | None:
        """Where some events could not be checked."""
        checker = self.checker
        if why := self.journal.marked("lost"):
            return checker.unrun(checker.column.mode, Outcome.INVALID, why)
        if not (left := [it for it in checker.unchecked() if it.has_ended and not is_of_a_peer(it.raised)]):
            return None
        checker.note(event := min(left, key=lambda it: it.number))
        how = f"fails with {self._twin_ending}" if self._twin_ending else "ends"
        message = f"before {event.title}, the script's confined eager twin {how}"
        result = replace(checker.unrun(checker.column.mode, Outcome.INVALID, message), uncheckable=True)
        conclude_confined(result, self._effects[-1:] if "Error: [Errno" in message else [], None, [])
        return result

    def _of_failure(self) -> Result | str:
        checker = self.checker
        unfinished = [it for it in checker.unchecked() if not it.has_ended or is_of_a_peer(it.raised)]
        if not (self._status or self._hang or (unfinished and not self.was_stopped)):  # a backend may exit with 0
            return ""
        errors: list[Any] = [
            (rank.number, *it) for rank in self._ranks if (it := self.journal.marked(f"error-{rank.number}"))
        ]
        number, kind, text, trace = min(errors, key=lambda it: is_of_a_peer(it[2]), default=(0, "", "", ""))
        is_error = bool(kind) and not (self._hang or is_of_a_peer(text))
        words = f"rank {number} raises {kind}: {' '.join(text.split())[:400]}"
        words = self._hang or (words if is_error else "a rank dies or exits early")
        unfinished = unfinished or [it for held in checker.held for it in held[-1:] if it.raised]
        for event in unfinished[:1] if not is_error else ():
            checker.note(event)
            with self._checkers.progress.following(checker.program.scenario):
                again = checker.replayed(event)
            if again and again.outcome.fails and EAGER.name not in again.beneath:
                return again
        if (self._twin_ending and not is_of_a_peer(self._twin_ending)) or not checker.sites:
            return f"{words}; " + (
                f"its eager twin fails too, with {self._twin_ending}" if checker.sites else "no call could be checked"
            )
        outcome = Outcome.TIMEOUT if self._hang else Outcome.ERROR if is_error else Outcome.CRASH
        result = checker.unrun(checker.column.mode, outcome, f"the script goes on in eager, but when compiled {words}")
        return replace(
            result, signature=Signature(outcome=outcome, error_type=kind * is_error), traceback=trace * is_error
        )

    def _green(self) -> Result | str:
        checker = self.checker
        if not any(checker.calls.values()):
            return "it made no compiled call that returned, in the main thread of a rank"
        if checker.cut_off and not self.was_stopped:
            why = f"{checker.cut_off[0].title} was not compared, since a rank of the script or of its twin had left"
            return checker.unrun(checker.column.mode, Outcome.INVALID, why)
        result = checker.unrun(checker.column.mode, Outcome.PASS, "")
        checker.column.note(*[_ELSEWHERE] * (self.journal.folder / "elsewhere").exists())
        checker.column.conclude(result)
        result.calls, result.backwards = max(checker.calls.values()), max(checker.backwards.values(), default=0)
        result.recompiles = [*dict.fromkeys(result.recompiles)]
        if idle := [site for site, has_graphs in checker.sites.items() if not has_graphs]:
            result.outcome, result.message = Outcome.FALLBACK, f"no graph was executed in {', '.join(idle)}"
        if checker.suppressed:
            result.outcome = Outcome.FALLBACK
            result.message = f"suppress_errors sent code back to eager, since the backend raised {checker.suppressed}"
        return result
