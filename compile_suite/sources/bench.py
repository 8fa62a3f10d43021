"""A ``bench`` target: one of ``check`` that must also not be slow."""

from __future__ import annotations

import re
from dataclasses import dataclass

from compile_suite.model import Cell, Policy
from compile_suite.sources.check import CheckTarget


@dataclass(frozen=True, kw_only=True)
class BenchTarget(CheckTarget):
    name = "bench"
    policy = Policy.MUST_PAY

    family: str = "bench"

    @classmethod
    def shrink_command(cls, cell: Cell, results: str) -> str:
        return re.sub(r" --(at-least|seconds)=\S+", "", super().shrink_command(cell, results))
