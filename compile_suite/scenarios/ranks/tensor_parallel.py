"""DTensors, and collectives inside a graph."""

from __future__ import annotations

import copy

import torch
import torch.distributed as dist

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values
from compile_suite.scenarios.ranks._setup import TwoLayers, assert_gradients, batches, mesh_of


@scenario(ranks=2, export=False, ops="tanh")
def columns_then_rows(run: Run) -> None:
    """Two layers, split by columns and then by rows, give the whole model's result and gradients."""
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    plain, data = TwoLayers(run.device), batches(run.device)[0]
    plan = {"first": ColwiseParallel(), "last": RowwiseParallel()}
    model = parallelize_module(copy.deepcopy(plain), mesh_of(run.device), plan)
    out, expected = run.compile(model)(data), plain(data)
    for result in (out, expected):
        result.square().mean().backward()
    run.observe(model=model)
    assert_values(out + 0, expected, rtol=1e-4)
    assert_gradients(model, plain)


@scenario(ranks=2, export=False)
def placements(run: Run) -> None:
    """A sum over uneven shards stays partial, and a redistribution gives every rank the whole."""
    from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor

    rows = torch.arange(10.0, device=run.device).view(5, 2)
    sharded = distribute_tensor(rows, mesh_of(run.device), [Shard(0)])
    total, doubled = run.compile(lambda x: (x.sum(0), (x * 2).redistribute(placements=[Replicate()])))(sharded)
    assert (total.placements, doubled.placements) == ((Partial(),), (Replicate(),))
    assert_values(total.full_tensor() + 0, [20, 25])
    assert_values(doubled.to_local() + 0, rows * 2)


@scenario(ranks=2, export=False, links=f"{UPSTREAM}167074")
def view_of_a_shard(run: Run) -> None:
    """A region may return a view of its sharded argument."""
    from torch.distributed.tensor import Shard, distribute_tensor

    rows = torch.arange(12.0, device=run.device).view(4, 3)
    sharded = distribute_tensor(rows, mesh_of(run.device), [Shard(0)])
    view, _ = run.compile(lambda x: (x[:, 1:], x * 2))(sharded)
    assert_values(view.full_tensor() + 0, rows[:, 1:])


@scenario(ranks=2, export=False)
def collectives_in_a_graph(run: Run) -> None:
    """Each kind of collective is made once, and on its own group."""
    alone = [dist.new_group([rank]) for rank in range(2)][dist.get_rank()]

    @run.compile
    def exchange(own: torch.Tensor) -> dict[str, torch.Tensor]:
        total, unshared, gathered, part, swapped = own * 2, own * 3, own.new_empty(4), own.new_empty(1), own * 0
        dist.all_reduce(total)
        dist.all_reduce(unshared, group=alone)
        dist.all_gather_into_tensor(gathered, own + 1)
        dist.reduce_scatter_tensor(part, own * 4)
        dist.all_to_all_single(swapped, own * 5)
        return {"total": total, "unshared": unshared, "gathered": gathered, "part": part, "swapped": swapped}

    results = exchange(torch.full((2,), dist.get_rank() + 1.0, device=run.device))
    expected = {
        "total": 6,
        "unshared": 3 * dist.get_rank() + 3,
        "gathered": [2, 2, 3, 3],
        "part": 12,
        "swapped": [5, 10],
    }
    for name, values in expected.items():
        assert_values(results[name], values)
