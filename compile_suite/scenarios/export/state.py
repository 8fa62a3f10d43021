"""What an exported program carries from call to call."""

from __future__ import annotations

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values
from compile_suite.scenarios.export._setup import EXPORTING, PULL


class Cache(torch.nn.Module):
    keys: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(4, 3))

    def forward(self, key: torch.Tensor, position: torch.Tensor) -> torch.Tensor:
        return self.keys.index_copy_(0, position, key).sum(0)


class Counter(torch.nn.Module):
    steps: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("steps", torch.ones(1))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        return values * self.steps.add_(1)


class Doubling(torch.nn.Module):
    level: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("level", torch.ones(16))

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        self.level = self.level * 2
        return values * self.level


class History(torch.nn.Module):
    totals: torch.Tensor
    newest: torch.Tensor

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.register_buffer("totals", torch.zeros(3, 4, device=device))
        self.register_buffer("newest", self.totals[2])

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        self.totals.add_(values)
        return self.newest * 2


@scenario(modes=EXPORTING)
def cache_fills_up(run: Run) -> None:
    """A buffer keeps what each call writes into it, as a cache of keys does."""
    cache = run.compile(Cache().to(run.device))
    for position in range(3):
        key = torch.ones(1, 3, device=run.device)
        assert_values(cache(key, torch.tensor([position], device=run.device)), position + 1)
    assert_values(cache.keys[:, 0], [1, 1, 1, 0])


@scenario(modes=EXPORTING)
def running_statistics(run: Run) -> None:
    """Batch normalisation in training mode moves its running mean in each call."""
    norm = run.compile(torch.nn.BatchNorm1d(16, momentum=0.5, device=run.device))
    for mean in (1, 1.5):
        norm(torch.tensor([[1.0], [3.0]], device=run.device).repeat(1, 16))
        assert_values(norm.running_mean, mean)


@scenario(modes=EXPORTING)
def argument_is_written_to(run: Run) -> None:
    """A write to an argument reaches the caller's tensor."""
    accumulate = run.compile(lambda total, values: total.add_(values).sum())
    total = torch.zeros(3, device=run.device)
    for step in (1, 2):
        assert_values(accumulate(total, torch.ones(3, device=run.device)), 3 * step)
        assert_values(total, step)


@scenario(modes=EXPORTING, links=PULL + "185077")
def step_counter_sticks(run: Run) -> None:
    """A buffer of one element counts every call."""
    counter = run.compile(Counter().to(run.device))
    for steps in (2, 3):
        assert_values(counter(torch.ones(4, device=run.device)), steps)


@scenario(modes=EXPORTING)
def assignment_in_a_submodule_is_lost(run: Run) -> None:
    """A buffer that a submodule assigns to has its new value in the next call."""
    model = run.compile(torch.nn.Sequential(Doubling()).to(run.device))
    for level in (2, 4):
        assert_values(model(torch.ones(16, device=run.device)), level)


@scenario(modes=EXPORTING, links=PULL + "122824")
def aliased_buffers_fail_to_decompose(run: Run) -> None:
    """A buffer that is a view of another sees what is written there."""
    history = run.compile(History(run.device))
    for total in (2, 4):
        assert_values(history(torch.ones(4, device=run.device)), total)
