"""Plain data: cells, results, modes, signatures and origins. No torch, no pytest and no files."""

from compile_suite.model.errors import Refusal
from compile_suite.model.mode import Mode
from compile_suite.model.origin import Origin
from compile_suite.model.outcome import Kind, Outcome
from compile_suite.model.policy import Policy
from compile_suite.model.result import Cell, Difference, Evidence, GraphBreak, Place, Result
from compile_suite.model.signature import Signature

__all__ = [
    "Cell",
    "Difference",
    "Evidence",
    "GraphBreak",
    "Kind",
    "Mode",
    "Origin",
    "Outcome",
    "Place",
    "Policy",
    "Refusal",
    "Result",
    "Signature",
]
