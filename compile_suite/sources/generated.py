"""The programs of a hunt. The hunt runs, shrinks and writes them out itself, so a stored cell only points there."""

from __future__ import annotations

from compile_suite.model import Cell, Origin, Policy, Refusal
from compile_suite.scripts.focus import Focus
from compile_suite.scripts.writing import Written
from compile_suite.sources.source import Source

_ELSEWHERE = "the hunt writes the script of a generated program, and its rerun command does so again"


class GeneratedProgram(Source[Origin]):
    name = "hunt"
    policy = Policy.NO_NEW_FAILURE
    origin_type = Origin

    @classmethod
    def write_out(cls, origin: Origin, focus: Focus) -> Written:
        raise Refusal(_ELSEWHERE)

    @classmethod
    def restored(cls, cell: Cell, origin: Origin) -> Source[Origin]:
        raise Refusal(f"{_ELSEWHERE}: {cell.rerun}")
