"""The table of sources: the places that programs come from. A new source is one row here and one module."""

from __future__ import annotations

from typing import Any

from compile_suite.files.records import read_record
from compile_suite.model import Cell, Origin, Refusal, Result
from compile_suite.sources.bench import BenchTarget
from compile_suite.sources.check import CheckTarget
from compile_suite.sources.conformance.program import Conformance
from compile_suite.sources.generated import GeneratedProgram
from compile_suite.sources.ranked.program import ScriptOnRanks
from compile_suite.sources.replay.program import RecordedCalls
from compile_suite.sources.scenario import Scenario
from compile_suite.sources.script.program import ScriptCalls
from compile_suite.sources.source import Source

MISREGISTERED = "the fault is in the operator's registration, and torch.library.opcheck shows it alone"
_TABLE: tuple[type[Source[Any]], ...] = (
    Scenario,
    CheckTarget,
    BenchTarget,
    RecordedCalls,
    ScriptCalls,
    ScriptOnRanks,
    Conformance,
    GeneratedProgram,
)
SOURCES = {source.name: source for source in _TABLE}


def source_of(cell: Cell) -> type[Source[Any]]:
    if cell.source not in SOURCES:
        raise Refusal(f"{cell.scenario} comes from {cell.source!r}, which this release does not know")
    return SOURCES[cell.source]


def origin_of(result: Result) -> Origin:
    if result.is_misregistered:
        raise Refusal(MISREGISTERED)
    if result.private_key and not result.origin:
        raise Refusal("it needs the file *.private that its run wrote beside the results, and that is not there now")
    try:
        return read_record(source_of(result).origin_type, result.origin)
    except ValueError:
        raise Refusal("the results file does not say where this cell came from") from None
