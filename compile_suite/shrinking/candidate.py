"""A listing as a program for the engine. No torch."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from compile_suite.execution.jobs import Program
from compile_suite.isolation.messages import Request
from compile_suite.model import Origin
from compile_suite.shrinking.listing import Listing
from compile_suite.shrinking.prepared import Edit, Prepared

if TYPE_CHECKING:
    from compile_suite.standalone.run import Driver


@dataclass(frozen=True, kw_only=True)
class Candidate(Program):
    expects_errors = True

    listing: Listing
    imports: Request[None]  # those of the original, which may register operators

    def loading(self) -> Request[None]:
        return self.imports

    def body(self, driver: Driver) -> None:
        from compile_suite.shrinking.running import call_listing

        call_listing(driver, self.listing)

    def origin(self) -> Origin:
        return Origin()


def prepare(parent: Listing, child: Listing, edit: Edit, folder: Path) -> Prepared | None:
    from compile_suite.shrinking import running

    return running.prepare(parent, child, edit, folder)
