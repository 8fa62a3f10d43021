"""What a near tie leaves alone. It changes which elements ``argsort`` or ``topk`` chooses, and never how many."""

from __future__ import annotations

import math

import torch

from compile_suite.comparison.trace import Float64Runs, Numbers
from compile_suite.eager.marks import Mark

_MOST_ELEMENTS = 1 << 24
_BEYOND_CHANCE = 16  # rows whose flips cancel; by chance, at most every other one does


def broken_structure(expected: Numbers, actual: Numbers, runs: Float64Runs) -> str:
    """What every other run has and the mode lacks, in words."""
    if expected.dtype.is_complex or not 1 < math.prod(expected.shape) <= _MOST_ELEMENTS:
        return ""
    if expected.dtype in (torch.int32, torch.int64) and _repeats(whole(expected), whole(actual), runs):
        return "an index occurs twice, and in no other run does"
    if Mark.CHOSEN in runs.marks and not runs.candidates and _miscounts(whole(expected), whole(actual), runs):
        return "a row has another total than in every other run"
    return ""


def whole(array: Numbers) -> torch.Tensor:
    return torch.cat([*array.tensors()]).view(array.shape)


def _repeats(eager: torch.Tensor, compiled: torch.Tensor, runs: Float64Runs) -> bool:
    if runs.candidates:
        rows = whole(runs.candidates.rows) * runs.candidates.keys.shape[1]
        return len((rows + compiled).unique()) < len((rows + eager).unique())
    return any(
        _are_distinct(eager, dim)
        and not _are_distinct(compiled, dim)
        and all(_are_distinct(whole(run), dim) for run in (runs.exact, *runs.samples, *runs.probes))
        for dim in range(eager.dim())
    )


def _are_distinct(indices: torch.Tensor, dim: int) -> bool:
    return bool(indices.sort(dim).values.diff(dim=dim).all())


def _miscounts(eager: torch.Tensor, compiled: torch.Tensor, runs: Float64Runs) -> bool:
    """For a mask or a count that was made from the indices."""
    eager, compiled = eager.double(), compiled.double()
    if not eager.equal(eager.round()):
        return False

    def is_kept(dim: int) -> bool:
        cancelled = 0
        for run in (runs.exact, *runs.samples, *runs.probes):
            flips = whole(run).double().round() - eager
            if flips.sum(dim).any():
                return False
            cancelled += int(flips.any(dim).sum())
        return cancelled >= _BEYOND_CHANCE

    return any((compiled.round() - eager).sum(dim).any() and is_kept(dim) for dim in range(eager.dim()))
