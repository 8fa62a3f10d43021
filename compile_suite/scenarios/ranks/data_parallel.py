"""Training under DistributedDataParallel and FSDP2. Each is held against one process that sees all batches."""

from __future__ import annotations

import contextlib
import math

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.checkpoint import checkpoint

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values
from compile_suite.scenarios._variants import needing
from compile_suite.scenarios.ranks._setup import (
    WRAPPERS,
    TwoLayers,
    assert_gradients,
    backward_on_all,
    batches,
    whole,
    wrapped,
)


@pytest.mark.compile_requires("grad_scaler")
@WRAPPERS
@scenario(ranks=2, export=False, ops="tanh")
def overflow_on_one_rank(run: Run, wrapper: str) -> None:
    """If the gradients of one rank overflow, every rank skips the step and halves its scale."""
    plain, data = TwoLayers(run.device), batches(run.device)[dist.get_rank()]
    model = wrapped(plain, wrapper, run.device)
    optimizer, scaler = torch.optim.SGD(model.parameters(), lr=0.5), torch.amp.GradScaler(run.device.type, 4.0)
    forward = run.compile(model)
    for gain, is_skipped in [(math.inf if dist.get_rank() else 1.0, True), (1.0, False)]:
        optimizer.zero_grad()
        scaler.scale(forward(data).square().mean() * gain).backward()
        scaler.step(optimizer)
        scaler.update()
        run.observe(optimizer=optimizer, scaler=scaler)
        assert whole([*model.parameters()][-1]).equal(plain.last.bias) == is_skipped
        assert scaler.get_scale() == 2.0


@pytest.mark.compile_requires("sparse")
@scenario(ranks=2, export=False)
def sparse_gradients(run: Run) -> None:
    """DDP averages an embedding's sparse gradients, whose rows differ between the ranks. FSDP2 takes none."""

    class Bag(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.table = nn.Embedding(6, 3, sparse=True, device=run.device)

        def forward(self, rows: torch.Tensor) -> torch.Tensor:
            return self.table(rows).tanh().sum()

    plain, rows = Bag(), torch.tensor([[0, 2, 2], [2, 5, 4]], device=run.device)
    model = wrapped(plain, "ddp", run.device)
    run.compile(model)(rows[dist.get_rank()]).backward()
    run.observe(model=model)
    backward_on_all(lambda rank: plain(rows[rank]))
    assert model.module.table.weight.grad.is_sparse
    assert_gradients(model, plain)


@pytest.mark.parametrize("name", [needing(name, f"fused_{name.lower()}") for name in ("Adam", "AdamW")])
@WRAPPERS
@scenario(ranks=2, export=False)
def fused_optimizer(run: Run, wrapper: str, name: str) -> None:
    """Two steps of a fused optimizer, inside a region, leave the weights that one process gets."""
    plain, data = TwoLayers(run.device), batches(run.device)
    model = wrapped(plain, wrapper, run.device)
    optimizer, reference = (getattr(torch.optim, name)(it.parameters(), lr=0.1, fused=True) for it in (model, plain))
    forward, step = run.compile(model), run.compile(optimizer.step)
    for _ in range(2):
        forward(data[dist.get_rank()]).square().mean().backward()
        backward_on_all(lambda rank: plain(data[rank]).square().mean())
        for take_step, owner in ((step, optimizer), (reference.step, reference)):
            take_step()
            owner.zero_grad()
    for actual, expected in zip(model.parameters(), plain.parameters(), strict=True):
        assert_values(whole(actual), expected, rtol=1e-3)


@pytest.mark.compile_requires("autocast", "bfloat16")
@WRAPPERS
@scenario(ranks=2, export=False, ops="tanh")
def autocast(run: Run, wrapper: str) -> None:
    """Under autocast the result is bfloat16, and the gradients are reduced in float32."""
    plain, data = TwoLayers(run.device), batches(run.device)
    model = wrapped(plain, wrapper, run.device)
    with torch.autocast(run.device.type, torch.bfloat16):
        out = run.compile(model)(data[dist.get_rank()])
    out.float().square().mean().backward()
    run.observe(model=model)
    backward_on_all(lambda rank: plain(data[rank]).square().mean())
    assert out.dtype == torch.bfloat16 and {it.grad.dtype for it in model.parameters()} == {torch.float32}
    assert_gradients(model, plain, rtol=0.05)


@WRAPPERS
@scenario(ranks=2, export=False, ops="tanh")
def no_sync(run: Run, wrapper: str) -> None:
    """Gradients add up on each rank while their reduction is off, and the next backward reduces them all."""
    plain, halves = TwoLayers(run.device), [batches(run.device) for _ in range(2)]
    model = wrapped(plain, wrapper, run.device)
    forward = run.compile(model)
    for data, reduces in zip(halves, (False, True), strict=True):
        if wrapper == "fsdp":
            model.set_requires_gradient_sync(reduces)
        with contextlib.nullcontext() if reduces or wrapper == "fsdp" else model.no_sync():
            forward(data[dist.get_rank()]).square().mean().backward()
        run.observe(model=model)
    backward_on_all(lambda rank: torch.stack([plain(data[rank]).square().mean() for data in halves]).sum())
    assert_gradients(model, plain)


@scenario(ranks=2, export=False, ops="tanh")
def unused_parameters(run: Run) -> None:
    """A head that one rank uses gets half its gradient on both, and one that none uses gets no gradient."""

    class Heads(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.heads = nn.ModuleList(nn.Linear(8, 2, device=run.device) for _ in range(3))

        def forward(self, x: torch.Tensor, head: int) -> torch.Tensor:
            return self.heads[head](x).tanh().sum()

    plain, data, own = Heads(), batches(run.device), dist.get_rank()
    model = wrapped(plain, "ddp", run.device, find_unused_parameters=True)
    run.compile(model)(data[own], own).backward()
    run.observe(model=model)
    backward_on_all(lambda rank: plain(data[rank], rank))
    assert_gradients(model, plain)


@WRAPPERS
@scenario(ranks=2, export=False)
def activation_checkpointing(run: Run, wrapper: str) -> None:
    """A layer that is computed again in the backward gets the same reduced gradients."""

    class Checkpointed(TwoLayers):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return self.last(checkpoint(lambda x: self.first(x).tanh(), x, use_reentrant=False))

    plain, data = Checkpointed(run.device), batches(run.device)
    model = wrapped(plain, wrapper, run.device)
    run.compile(model)(data[dist.get_rank()]).square().mean().backward()
    run.observe(model=model)
    backward_on_all(lambda rank: plain(data[rank]).square().mean())
    assert_gradients(model, plain)


@scenario(ranks=2, export=False, links=f"{UPSTREAM}196227")
def buckets_meet_a_float_attribute(run: Run) -> None:
    """Blocks that differ only in a float attribute compile, though their graph is split by DDP's buckets."""

    width = 520  # each layer fills the first bucket, of 1 MiB

    class Scaled(nn.Module):
        def __init__(self, divisor: float) -> None:
            super().__init__()
            self.divisor = divisor
            self.first, self.last = (nn.Linear(width, width, device=run.device) for _ in range(2))

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            x = x + self.scaled(self.first(x))
            return x + self.scaled(self.last(x))

        def scaled(self, x: torch.Tensor) -> torch.Tensor:
            return x if self.divisor == 1.0 else x / self.divisor

    class Stack(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.blocks = nn.ModuleList([Scaled(1.0), Scaled(0.8)])

        def forward(self, x: torch.Tensor) -> torch.Tensor:
            for block in self.blocks:
                torch._dynamo.graph_break()  # so that each block is a frame, and the second recompiles the first
                x = block(x)
            return x

    plain, data = Stack(), torch.randn(2, 2, width, device=run.device)
    model = wrapped(plain, "ddp", run.device)
    run.compile(model)(data[dist.get_rank()]).square().mean().backward()
    run.observe(model=model)
    backward_on_all(lambda rank: plain(data[rank]).square().mean())
    assert_gradients(model, plain)
