import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

RANK = int(os.environ["RANK"])


class Net(nn.Module):
    """The gradient of the bias before the norm is rounding noise, which only the float64 rule accepts."""

    def __init__(self, norm=nn.BatchNorm1d):
        super().__init__()
        self.first, self.norm, self.last = nn.Linear(16, 32), norm(32), nn.Linear(32, 4)

    def forward(self, x):
        return self.last(self.norm(self.first(x)).tanh())


def batch():
    return (torch.randn(8, 16) + RANK,)


def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def ddp():
    dist.init_process_group("gloo")  # as under torchrun
    return nn.parallel.DistributedDataParallel(Net()), batch()


def fsdp():
    model = fully_shard(Net(), mesh=mesh())
    return lambda x: model(x.sin()).cos(), batch()


def tensor_parallel():
    plan = {"first": ColwiseParallel(), "last": RowwiseParallel()}
    return parallelize_module(Net(nn.Identity), mesh(), plan), (torch.randn(8, 16),)


def dtensors():
    left, right = (distribute_tensor(torch.randn(5, 5), mesh(), [Shard(dim)]).requires_grad_() for dim in (0, 1))
    return lambda left, right: (left @ right, (left * 2).sum(0), left.sin()), (left, right)


def partial():
    return lambda x: x * 2, (DTensor.from_local(torch.ones(4), mesh(), [Partial()]),)


def largest(x):
    y = x.sin()
    dist.all_reduce(y, dist.ReduceOp.MAX)
    return y * 2


def reduces():
    return largest, batch()


def reduces_the_same():
    """No value shows what becomes of its collective."""
    return largest, (torch.ones(4),)


def reduces_alone():
    group = [dist.new_group([rank]) for rank in range(2)][RANK]

    def alone(x):
        y = x.sin()
        dist.all_reduce(y, dist.ReduceOp.MAX, group)
        return y

    return alone, (torch.ones(4),)


def branches():
    return lambda x: x.sin() if RANK else x.cos() + 1, batch()


def raises_on_second_rank():
    return largest, (torch.ones(4) if RANK == 0 else None,)
