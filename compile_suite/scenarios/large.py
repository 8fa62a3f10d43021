"""An Adagrad step on a parameter of more than 2**31 elements, where 32-bit indices wrap around."""

from __future__ import annotations

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios._variants import needing

ISSUE = "https://github.com/pytorch/pytorch/issues/165971"
COLUMNS = 192
REPORTED_ROWS = 27_000_008
ROWS_PAST_INT32 = 2**31 // COLUMNS + 2


def _check_step(run: Run, kind: str) -> None:
    weight = torch.nn.Parameter(torch.ones(ROWS_PAST_INT32, COLUMNS, dtype=torch.bfloat16, device=run.device))
    ends = torch.tensor([0, ROWS_PAST_INT32 - 1], device=run.device)
    rows = torch.tensor([[2.0], [-4.0]], dtype=torch.bfloat16, device=run.device).repeat(1, COLUMNS)
    if kind == "sparse":
        weight.grad = torch.sparse_coo_tensor(ends[None], rows, weight.shape)
    else:
        weight.grad = torch.zeros_like(weight).index_copy_(0, ends, rows)
    optimizer = torch.optim.Adagrad([weight], lr=0.25, foreach=False, fused=kind == "fused")
    run.compile(lambda: optimizer.step())()
    moved, sums = weight.detach()[ends], optimizer.state[weight]["sum"][ends]
    run.observe(moved=moved, sums=sums)
    assert_values(moved, [[0.75], [1.25]])
    assert_values(sums, [[4], [16]])
    assert_values(weight[[1, -2]], 1)


@pytest.mark.parametrize("kind", [needing("fused", "fused_adagrad"), needing("sparse", "sparse")])
@scenario(tier="large", requires="bfloat16", memory_gib=14, timeout=1200, links=ISSUE, export=False)
def adagrad_step(run: Run, kind: str) -> None:
    """The first and the last row both take a fused step, and a step with a sparse gradient."""
    _check_step(run, kind)


@scenario(tier="large", requires="bfloat16", memory_gib=18, modes=["eager", "inductor"], timeout=1200, links=ISSUE)
def dense_adagrad_step(run: Run) -> None:
    """The first and the last row both take a dense step."""
    _check_step(run, "dense")


@scenario(tier="large", requires="bfloat16", memory_gib=40, modes=["dynamo", "aot"], timeout=1200, links=ISSUE)
def dense_adagrad_step_without_fusion(run: Run) -> None:
    """The same in the modes that keep each 4 GiB intermediate of the traced step."""
    _check_step(run, "dense")


# The fused operator has no fake kernel: FakeTensorMode would run the real one on 58 GiB of zeros.
@pytest.mark.parametrize("kind", ["dense", "sparse"])
@scenario(modes=["eager", "dynamo", "aot", "fake"], links=ISSUE)  # a kernel cannot run on fake tensors
def reported_size_on_fake_tensors(run: Run, kind: str) -> None:
    """The operators of the step keep the reported 27,000,008 x 192 shape, on fake tensors."""

    @run.compile
    def step(weight: torch.Tensor, gradient: torch.Tensor, sums: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if kind == "sparse":
            ends = torch.arange(2, device=weight.device) * (REPORTED_ROWS - 1)
            sums.index_add_(0, ends, gradient.square())
            weight.index_add_(0, ends, gradient / sums[ends].sqrt(), alpha=-0.25)
        else:
            weight.addcdiv_(gradient, sums.addcmul_(gradient, gradient).sqrt() + 1e-10, value=-0.25)
        return weight.flatten(), weight[-1]

    with FakeTensorMode(allow_non_fake_inputs=True):
        weight, sums = (torch.zeros(REPORTED_ROWS, COLUMNS, device=run.device) for _ in range(2))
        flat, last = step(
            weight, torch.ones(2 if kind == "sparse" else REPORTED_ROWS, COLUMNS, device=run.device), sums
        )
    assert flat.shape == (5_184_001_536,)
    assert last.storage_offset() == 5_184_001_536 - COLUMNS
