"""What an exported program takes, and how it answers a call that is not its example."""

from __future__ import annotations

from typing import Any

import pytest
import torch
from torch.export import Dim

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values
from compile_suite.scenarios.export._setup import EXPORTING, PULL


class Total(torch.nn.Module):
    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.cumsum(1).mean(0)[-1]


@scenario(modes=EXPORTING)
def edges_of_a_range(run: Run) -> None:
    """One program serves the least and the greatest of the sizes that were declared, and sizes 1 and 2."""
    shapes = {"rows": {0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=40)}}
    total = run.compile(Total(), dynamic_shapes=shapes)
    for batch, length in ((3, 5), (1, 1), (2, 2), (8, 40), (1, 40)):
        assert_values(total(torch.full((batch, length), 0.5, device=run.device)), length / 2)


@scenario(modes=EXPORTING)
def derived_dimension(run: Run) -> None:
    """A dimension that is declared as one more than another follows it."""
    bins = Dim("bins", min=2, max=32)

    @run.compile(dynamic_shapes={"edges": {0: bins + 1}, "heights": {0: bins}})
    def area(edges: torch.Tensor, heights: torch.Tensor) -> torch.Tensor:
        return ((edges[1:] - edges[:-1]) * heights).sum()

    for count in (5, 2, 32):
        edges = torch.arange(count + 1.0, device=run.device) * 2
        assert_values(area(edges, torch.ones(count, device=run.device)), 2 * count)


@scenario(modes=EXPORTING)
def keywords_and_nested_results(run: Run) -> None:
    """Keywords may come in any order, and the result keeps its nesting."""

    @run.compile
    def scored(values: torch.Tensor, *, weight: torch.Tensor, bias: torch.Tensor, scale: float) -> dict[str, Any]:
        scores = (values * weight + bias) * scale
        return {"scores": scores, "best": (scores.argmax(), None)}

    values, weight, bias = torch.tensor([[1.0, 3.0], [2.0, 2.0], [0.0, 10.0]], device=run.device).clone().unbind()
    assert_values(scored(values, weight=weight, bias=bias, scale=0.5)["scores"], [1, 8])
    result = scored(values, scale=0.5, bias=weight, weight=bias)
    assert_values(result["scores"], [1, 16])
    assert result["best"][0] == 1 and result["best"][1] is None


@scenario(modes=EXPORTING)
def size_that_depends_on_data(run: Run) -> None:
    """A selection by a mask has another length in each call, and may be empty."""

    @run.compile
    def positive(values: torch.Tensor) -> torch.Tensor:
        return values[values > 0] * 2

    for values, expected in (([1.0, -1.0, 2.0], [2, 4]), ([3.0, 3.0, 3.0], [6, 6, 6]), ([-1.0, -1.0, -1.0], [])):
        assert positive(torch.tensor(values, device=run.device)).tolist() == expected


@scenario(modes=EXPORTING)
def both_branches_of_cond(run: Run) -> None:
    """`torch.cond` keeps the branch that the example did not take."""

    @run.compile
    def magnitude(values: torch.Tensor) -> torch.Tensor:
        return torch.cond(values.sum() > 0, lambda it: it * 2, lambda it: -it, (values,))

    assert_values(magnitude(torch.tensor([1.0, 2.0], device=run.device)), [2, 4])
    assert_values(magnitude(torch.tensor([-1.0, -2.0], device=run.device)), [1, 2])


@scenario(modes=EXPORTING, links=UPSTREAM + "181097")
def declared_batch_of_one_is_refused(run: Run) -> None:
    """A batch that is declared to start at 1 may be 1, though a view divides it."""
    batch = Dim("batch", min=1, max=16)

    @run.compile(dynamic_shapes={"votes": {0: 3 * batch}, "prior": {0: batch}})
    def tally(votes: torch.Tensor, prior: torch.Tensor) -> torch.Tensor:
        return votes.view(3, -1).sum(0) + prior

    for size in (4, 1):
        assert_values(tally(torch.ones(3 * size, device=run.device), torch.ones(size, device=run.device)), 4)


@scenario(modes=EXPORTING)
def branch_on_a_batch_of_one_is_lost(run: Run) -> None:
    """A batch of 1 takes its own branch, or is refused."""

    @run.compile(dynamic_shapes=({0: Dim.AUTO},))
    def centred(rows: torch.Tensor) -> torch.Tensor:
        return rows.clone() if rows.shape[0] == 1 else rows - rows.mean(0)

    assert_values(centred(torch.ones(3, 2, device=run.device)), 0)
    assert_values(centred(torch.ones(1, 2, device=run.device)), 1)


@scenario(modes=EXPORTING)
def tensor_given_twice_stays_one(run: Run) -> None:
    """Two arguments are two inputs, though the example gives one tensor for both."""
    difference = run.compile(lambda left, right: left * 2 - right)
    ones = torch.ones(3, device=run.device)
    assert_values(difference(ones, ones), 1)
    assert_values(difference(ones * 3, ones), 5)


@scenario(modes=EXPORTING, links=PULL + "162618")
def dict_entries_are_swapped(run: Run) -> None:
    """The order of a dict's keys does not matter."""
    margin = run.compile(lambda row: row["price"] - row["cost"])
    price, cost = torch.full((3,), 5.0, device=run.device), torch.full((3,), 2.0, device=run.device)
    assert_values(margin({"price": price, "cost": cost}), 3)
    assert_values(margin({"cost": cost, "price": price}), 3)


@pytest.mark.parametrize("how", ["transposed", "longer"])
@scenario(modes=EXPORTING)
def other_input_is_misread(run: Run, how: str) -> None:
    """An input that is not like the example gets the right answer, or is refused."""
    doubled = run.compile(lambda rows: rows * 2, dynamic_shapes=(None,))
    square = torch.arange(4.0, device=run.device).view(2, 2)
    doubled(square)
    rows = square.t() if how == "transposed" else square.repeat(2, 1)
    assert_values(doubled(rows), rows + rows)
