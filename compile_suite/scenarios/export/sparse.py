"""Sparse inputs of an exported program."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios._variants import needing
from compile_suite.scenarios.export._setup import EXPORTING


@pytest.mark.parametrize("layout", ["coo", needing("csr", "sparse_csr")])
@scenario(modes=EXPORTING, requires="sparse")
def other_pattern(run: Run, layout: str) -> None:
    """A later sparse matrix may have more elements than the example, and in other places."""
    product = run.compile(lambda matrix, dense: torch.mm(matrix, dense) + 1)
    dense = torch.tensor([[1.0], [2.0], [4.0]], device=run.device)
    for rows, expected in (([[0, 0, 1], [0, 0, 0]], [[5], [1]]), ([[1, 1, 0], [0, 2, 1]], [[4], [9]])):
        matrix = torch.tensor(rows, dtype=torch.float32, device=run.device)
        assert_values(product(matrix.to_sparse(layout=getattr(torch, f"sparse_{layout}")), dense), expected)
