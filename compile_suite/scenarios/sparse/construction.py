"""Building sparse tensors from dense ones, also on FakeTensor."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter

ISSUE = "https://github.com/pytorch/pytorch/issues/109994"
INDICES = [[0, 1, 1], [2, 0, 2]]
DENSE = [[0, 0, 16], [32, 0, 64]]


@pytest.mark.parametrize("dtype", ["int64", "float32"])
@scenario(requires="sparse", fake=True, links=ISSUE)
def from_arguments(run: Run, dtype: str) -> None:
    """`sparse_coo_tensor` takes indices and values that were made outside the region."""

    @run.compile
    def build(indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, values, (2, 3))

    values = torch.tensor([16, 32, 64], dtype=getattr(torch, dtype), device=run.device)
    built = build(torch.tensor(INDICES, device=run.device), values)
    assert built.layout == torch.sparse_coo
    assert_values(built, DENSE)


@scenario(requires="sparse", fake=True, links=ISSUE)
def from_constants(run: Run) -> None:
    """`sparse_coo_tensor` takes indices and values that are made inside the region."""
    device = run.device

    @run.compile
    def build() -> torch.Tensor:
        indices, values = torch.tensor(INDICES, device=device), torch.tensor([16, 32, 64], device=device)
        return torch.sparse_coo_tensor(indices, values, (2, 3))

    assert_values(build(), DENSE)


@scenario(requires="sparse", fake=True, links=ISSUE)
def between_dense_work(run: Run) -> None:
    """Dense work before and after the construction is compiled, and gradients reach the values."""

    @run.compile
    def spread(indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, values * 16, (2, 3)).to_dense() + 1

    values = parameter([1, 2, 4], run.device)
    dense = spread(torch.tensor(INDICES, device=run.device), values)
    dense.sum().backward()
    run.observe(values=values)
    assert_values(dense - 1, DENSE)
    assert_values(values.grad, 16)


@scenario(requires="sparse", fake=True)
def duplicates_are_summed(run: Run) -> None:
    """Coalescing sums duplicate indices, sorts them, and sets the flag."""

    @run.compile
    def summed(indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, values, (3,)).coalesce()

    result = summed(torch.tensor([[2, 0, 2]], device=run.device), torch.tensor([1.0, 2.0, 4.0], device=run.device))
    assert result.is_coalesced()
    assert_values(result.indices(), [[0, 2]])
    assert_values(result.values(), [2, 5])


@scenario(requires="sparse", fake=True)
def with_dense_dimension(run: Run) -> None:
    """Values may be rows: one sparse and one dense dimension."""

    @run.compile
    def build(indices: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, rows, (3, 2))

    built = build(torch.tensor([[2, 0]], device=run.device), torch.tensor([[1.0, 2.0], [3.0, 4.0]], device=run.device))
    assert (built.sparse_dim(), built.dense_dim()) == (1, 1)
    assert_values(built, [[3, 4], [0, 0], [1, 2]])


@scenario(requires="sparse")
def index_out_of_range(run: Run) -> None:
    """With `check_invariants`, an index beyond the size is refused."""

    @run.compile
    def build(indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return torch.sparse_coo_tensor(indices, values, (2, 2), check_invariants=True)

    with run.raises(RuntimeError, match="size is inconsistent with indices"):
        build(torch.tensor(INDICES, device=run.device), torch.ones(3, device=run.device))


@scenario(ops="index_put", fake=True)
def as_index_put(run: Run) -> None:
    """The dense form of the construction, an accumulating `index_put`, reaches the backend."""

    @run.compile(fullgraph=True)
    def scatter(indices: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        return values.new_zeros(2, 3).index_put((indices[0], indices[1]), values, accumulate=True)

    indices = torch.tensor([[0, 1, 1, 1], [2, 0, 2, 2]], device=run.device)
    assert_values(scatter(indices, torch.tensor([16.0, 32.0, 60.0, 4.0], device=run.device)), DENSE)
