"""Bugs in what autograd is left with after a compiled call, which a hunt found."""

from __future__ import annotations

import torch

from compile_suite import Run, scenario


@scenario
def view_made_without_grad_is_attached(run: Run) -> None:
    """A view that is made under no_grad leads no gradient back to its base."""

    @run.compile
    def frozen_tail(weight: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            return weight[1:]

    assert frozen_tail(torch.ones(3, device=run.device, requires_grad=True)).grad_fn is None


@scenario
def unreached_leaf_gets_a_zero_gradient(run: Run) -> None:
    """A leaf that only went into a written argument has no gradient after a backward from the result."""

    @run.compile
    def step(used: torch.Tensor, log: torch.Tensor, logged: torch.Tensor) -> torch.Tensor:
        log.add_(logged)
        return used * 2

    used, logged = (torch.ones(2, device=run.device, requires_grad=True) for _ in range(2))
    step(used, torch.zeros(2, device=run.device), logged).sum().backward()
    run.observe(logged=logged)
    assert logged.grad is None


@scenario
def batch_norm_called_twice_fails_in_backward(run: Run) -> None:
    """A batch norm with a cumulative average can be called twice before a backward."""

    @run.compile
    def twice(norm: torch.nn.BatchNorm1d, batch: torch.Tensor) -> torch.Tensor:
        once = norm(batch)
        norm.momentum = 0.5
        return norm(once)

    norm = torch.nn.BatchNorm1d(3, momentum=None).to(run.device)
    twice(norm, torch.randn(4, 3, device=run.device)).pow(3).sum().backward()
    run.observe(norm=norm)
