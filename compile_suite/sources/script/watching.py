"""Takes a script's calls from the spool while it runs, and hands each to its site. No torch."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from compile_suite.files.secrets import remember
from compile_suite.isolation.patience import check_patience, until
from compile_suite.model import Mode
from compile_suite.modes import INDUCTOR, OWN
from compile_suite.sources.script.budget import Budget
from compile_suite.sources.script.checkers import Checkers
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.script.site import Site
from compile_suite.sources.script.spool import Record, Spool


class Watch:
    def __init__(self, script: ScriptCalls, modes: Sequence[Mode], budget: int, checkers: Checkers) -> None:
        """``script`` has no calls yet."""
        self.script, self.checkers, self._budget = script, checkers, budget
        self.spool, self.sites = Spool(checkers.launcher.new_stem().parent), dict[str, Site]()
        self.unfinished: list[Record] = []
        self._modes = [mode for mode in modes if mode.compiler.owed.values and mode.compiler.owed.gradients]
        self.spool.open()

    @contextlib.contextmanager
    def meanwhile(self) -> Iterator[None]:
        """Around the script's run. Leaving it checks what is left, unless an error leaves it."""
        ended, abandoned = threading.Event(), threading.Event()
        with ThreadPoolExecutor(1) as thread:
            try:
                checking = thread.submit(self._check_all, ended, abandoned)
                yield
                ended.set()
                checking.result()
            finally:
                abandoned.set()

    def own_mode(self, names_backend: bool) -> Mode:
        return OWN if names_backend or OWN in self._modes else INDUCTOR

    def _check_all(self, ended: threading.Event, abandoned: threading.Event) -> None:
        try:
            with until(abandoned.is_set):
                while not ended.is_set():
                    check_patience()
                    if record := self.spool.next_ready():
                        self._take(record)
                for record in self.spool.under_way():
                    self._take(record)
                for site in self.sites.values():
                    for record in site.budget.put_off:
                        self._check(site, record)
        finally:
            self.spool.close()  # or the script would wait for ever
            self.checkers.close_standing()

    def _take(self, record: Record) -> None:
        remember(record.secrets)
        site = self._site_of(record)
        site.note(record)
        if record.has_ended or record.problem:
            is_due, dropped = site.budget.take(record)
            if is_due:
                self._check(site, record)
            self.spool.take(record)
            for other in dropped:
                self.spool.discard(other)
        else:
            self.unfinished.append(record)

    def _check(self, site: Site, record: Record) -> None:
        with self.checkers.progress.following(record.site):
            site.check(record)

    def _site_of(self, record: Record) -> Site:
        if not self.script.path:  # one process with the first call's imports serves all
            first = {name: getattr(record, name) for name in ("path", "modules", "early_variables")}
            self.script = replace(self.script, first_variables=(*record.variables.items(),), **first)
        if record.site not in self.sites:
            program = self.script.at(record.site)
            own, budget = self.own_mode(record.names_backend), Budget(self._budget)
            self.sites[record.site] = Site(program, own, self._modes, budget, self.checkers)
        return self.sites[record.site]
