"""Training an embedding with sparse gradients."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values


@pytest.mark.parametrize(
    ("name", "rows"),
    [("SGD", [0.5, 1, 0, 1]), ("Adagrad", [0.5, 1, 0.5, 1]), ("SparseAdam", [0.5, 1, 0.5, 1])],
    ids=["SGD", "Adagrad", "SparseAdam"],
)
@scenario(requires="sparse")
def step_moves_only_used_rows(run: Run, name: str, rows: list[float]) -> None:
    """A step changes the rows that were looked up, and a row used twice gets the sum of its gradients."""
    table = torch.nn.Embedding.from_pretrained(torch.ones(4, 2, device=run.device), freeze=False, sparse=True)
    optimizer = getattr(torch.optim, name)(table.parameters(), lr=0.5)

    @run.compile
    def train(tokens: torch.Tensor) -> torch.Tensor:
        loss = table(tokens).sum()
        loss.backward()
        optimizer.step()
        return loss

    assert_values(train(torch.tensor([2, 0, 2], device=run.device)), 6)
    run.observe(table=table, optimizer=optimizer)
    assert table.weight.grad.is_sparse
    assert_values(table.weight, [[row] for row in rows])


@scenario(ops="index_add")
def step_as_index_add(run: Run) -> None:
    """The dense form of a sparse SGD step, `index_add`, reaches the backend."""

    @run.compile(fullgraph=True)
    def step(table: torch.Tensor, tokens: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return table.index_add(0, tokens, rows, alpha=-0.5)

    table, rows = torch.ones(4, 2, device=run.device), torch.ones(3, 2, device=run.device)
    assert_values(step(table, torch.tensor([2, 0, 2], device=run.device), rows), [[0.5], [1], [0], [1]])
