"""Operators on a sparse argument. Dynamo skips such a frame, so only the fake mode traces them."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios._variants import needing

DENSE = [[0.0, 0.0, 16.0], [32.0, 0.0, 64.0]]


@scenario(requires="sparse", fake=True)
def to_dense(run: Run) -> None:
    """`to_dense` fills the unspecified elements with zeros."""

    @run.compile
    def halved(matrix: torch.Tensor) -> torch.Tensor:
        return matrix.to_dense() / 2

    assert_values(halved(torch.tensor(DENSE, device=run.device).to_sparse()), [[0, 0, 8], [16, 0, 32]])


@pytest.mark.parametrize("layout", ["coo", needing("csr", "sparse_csr")])
@scenario(requires="sparse", fake=True)
def matrix_product(run: Run, layout: str) -> None:
    """`sparse.mm` multiplies by a dense matrix, and gives it a gradient."""

    @run.compile
    def product(matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        return torch.sparse.mm(matrix, dense)

    dense = parameter([[1], [2], [3]], run.device)
    result = product(torch.tensor(DENSE, device=run.device).to_sparse(layout=getattr(torch, f"sparse_{layout}")), dense)
    result.sum().backward()
    run.observe(dense=dense)
    assert_values(result, [[48], [224]])
    assert_values(dense.grad, [[32], [0], [80]])


@scenario(requires=["sparse", "sparse_csr"])
def to_csr(run: Run) -> None:
    """Converting COO to CSR compresses the row indices."""

    @run.compile
    def compress(matrix: torch.Tensor) -> torch.Tensor:
        return matrix.to_sparse_csr()

    result = compress(torch.tensor(DENSE, device=run.device).to_sparse())
    assert_values(result.crow_indices(), [0, 1, 3])
    assert_values(result.col_indices(), [2, 0, 2])
    assert_values(result.values(), [16, 32, 64])


@scenario(requires="sparse")
def dense_part_is_compiled(run: Run) -> None:
    """A dense helper that is called beside a sparse operator still gets its graph."""

    def activate(values: torch.Tensor) -> torch.Tensor:
        return (values - 100).relu()

    @run.compile
    def layer(matrix: torch.Tensor, dense: torch.Tensor) -> torch.Tensor:
        return activate(torch.sparse.mm(matrix, dense))

    dense = torch.tensor([[1.0], [2.0], [3.0]], device=run.device)
    assert_values(layer(torch.tensor(DENSE, device=run.device).to_sparse(), dense), [[0], [124]])
