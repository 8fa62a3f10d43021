"""What the client asks of a child, and what it gets back. No torch."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_suite.authoring import Options
from compile_suite.execution.process import Step
from compile_suite.model import Evidence
from compile_suite.model.comparison import Comparison, Rules


@dataclass(frozen=True)
class Program:
    """Something to run in every mode. Equal programs on one device share their reference."""

    load: Step  # the imports, which many runs share
    body: Step  # called with a ``Run`` before its own arguments
    options: Options = field(default_factory=Options)
    expects_errors: bool = False  # whether the body may catch what a region raises


@dataclass(frozen=True)
class Job:
    program: Program
    mode: str
    device: str
    stem: Path
    cache: Path
    surroundings: tuple[str, dict[str, str]] | None  # the working directory and environment; None in-process
    reference: Path | None = None
    rules: Rules = field(default_factory=Rules)


@dataclass
class Recording:
    skip: str = ""
    invalid: str = ""
    unexpected: str = ""  # an error that the program did not expect, with where it was raised
    traceback: str = ""
    evidence: Evidence = field(default_factory=Evidence)
    operators: set[str] = field(default_factory=set)  # those that ran eagerly inside a region
    observed: list[str] = field(default_factory=list)
    comparison: Comparison = field(default_factory=Comparison)
    differentiated: dict[str, list[str]] = field(default_factory=dict)
    exception: Any = None  # in-process only, for the debugger
