from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import nn

from compile_suite.scenarios._shared import assert_values

WRAPPERS = pytest.mark.parametrize("wrapper", ["ddp", "fsdp"])


class TwoLayers(nn.Module):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(8, 8, device=device), nn.Linear(8, 4, device=device)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.last(self.first(x).tanh())


def mesh_of(device: torch.device) -> Any:
    return dist.init_device_mesh(device.type, (dist.get_world_size(),))


def wrapped(model: nn.Module, wrapper: str, device: torch.device, **options: Any) -> Any:
    """A copy, so that the model is left for the right answer."""
    if wrapper == "ddp":
        return nn.parallel.DistributedDataParallel(copy.deepcopy(model), **options)
    from torch.distributed.fsdp import fully_shard

    return fully_shard(copy.deepcopy(model), mesh=mesh_of(device), **options)


def batches(device: torch.device) -> torch.Tensor:
    """One for each rank. Every rank draws them all."""
    return torch.randn(dist.get_world_size(), 6, 8, device=device)


def whole(tensor: Any) -> torch.Tensor:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def backward_on_all(loss_on: Callable[[int], torch.Tensor]) -> None:
    """What the ranks' gradients should come to, from one process."""
    for rank in range(dist.get_world_size()):
        (loss_on(rank) / dist.get_world_size()).backward()


def assert_gradients(parallel: nn.Module, plain: nn.Module, rtol: float = 1e-4) -> None:
    for actual, expected in zip(parallel.parameters(), plain.parameters(), strict=True):
        if expected.grad is None:
            assert actual.grad is None
        else:
            assert_values(whole(actual.grad), expected.grad.to_dense(), rtol)
