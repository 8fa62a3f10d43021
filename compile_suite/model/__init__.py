"""Cells, outcomes, results and their files. No torch, no pytest."""

from compile_suite.model.errors import Refusal
from compile_suite.model.result import Cell, Difference, Evidence, GraphBreak, Outcome, Result

__all__ = ["Cell", "Difference", "Evidence", "GraphBreak", "Outcome", "Refusal", "Result"]
