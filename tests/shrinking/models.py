"""Targets for the backend of support/chip.py. The line at fault is marked with the target's name."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.linear(x).tanh()


class Model(nn.Module):
    def __init__(self, middle, depth=1):
        super().__init__()
        self.early = nn.Sequential(*(Block() for _ in range(depth)))
        self.middle = middle()
        self.late = nn.Sequential(*(Block() for _ in range(depth)))

    def forward(self, x, *more):
        return self.late(self.middle(self.early(x), *more))


def rows(count=6):
    return torch.randn(count, 8)


def sound():
    return Model(Block), (rows(),)


def small_and_sound():
    return torch.neg, (rows(),)


class Gate(nn.Module):
    def forward(self, x):
        scaled = x * 0.5
        gate = scaled.erf()  # value
        return x * gate


def value():
    return Model(Gate), (rows(),)


def gradient():
    class Soft(nn.Module):
        def forward(self, x):
            scaled = x * 0.5
            soft = F.softplus(scaled)  # gradient
            return x * soft

    return Model(Soft), (rows(),)


def state():
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(8))

        def forward(self, x):
            mean = x.detach().mean(0)
            grown = mean.expm1()  # state
            self.total.add_(grown)
            return x * 2

    return Model(Tally), (rows(),)


def written_argument():
    class Masking(nn.Module):
        def forward(self, x, mask):
            upper = mask.triu()  # written_argument
            return x + upper

    return Model(Masking).requires_grad_(False), (rows(), rows())


def strides():
    class Running(nn.Module):
        def forward(self, x):
            turned = x.t()
            sums = turned.cumsum(1)  # strides
            return x + sums.t()

    return Model(Running), (rows(),)


def one_large_number():
    class Compress(nn.Module):
        def forward(self, x, counts):
            damped = counts.log1p()  # one_large_number
            return x + damped[-6:, :8]

    counts = torch.rand(40, 16)
    counts[-2, 5] = 4321.0
    return Model(Compress), (rows(), counts)


def third_call():
    class Squash(nn.Module):
        def forward(self, x):
            squashed = x.asinh()  # third_call
            return squashed.view(x.size(0), -1) * 2

    return Model(Squash), [(rows(count),) for count in (6, 7, 9)]


def behind_a_harmless_fault():
    class Signs(nn.Module):
        def forward(self, x):
            return x * x.erf().sign()  # too large an erf has the same sign

    class Grow(nn.Module):
        def forward(self, x):
            return x.tanh().expm1()  # behind_a_harmless_fault

    return Model(lambda: nn.Sequential(Signs(), Grow())), (rows(),)


def after_a_graph_break():
    class Broken(nn.Module):
        def forward(self, x):
            scaled = x * 0.5
            torch._dynamo.graph_break()
            gate = scaled.erf()  # after_a_graph_break
            return x * gate

    return Model(Broken), (rows(),)


def seen_only_outside_the_graph():
    @torch.compiler.disable
    def signs(levels):
        return torch.ones_like(levels).copysign(levels)

    def levels(x):
        return (x.detach().abs() * -0.0).floor()  # seen_only_outside_the_graph

    class Signed(nn.Module):
        def forward(self, x):
            return x + signs(levels(x))

    return Model(Signed), (rows(),)


def in_a_checkpoint():
    def gate(x):
        return x * x.erf()  # in_a_checkpoint

    class Thrifty(nn.Module):
        def forward(self, x):
            return checkpoint(gate, x, use_reentrant=False) * 2

    return Model(Thrifty), (rows(),)


def error():
    class Cosh(nn.Module):
        def forward(self, x):
            bent = x.tanh().cosh()  # error
            return x * bent

    return Model(Cosh), (rows(),)


def crash():
    class Sinh(nn.Module):
        def forward(self, x):
            bent = x.tanh().sinh()  # crash
            return x * bent

    return Model(Sinh), (rows(),)


def hang():
    class Atan(nn.Module):
        def forward(self, x):
            return x.atan()  # hang

    return Model(Atan), (rows(),)


def traced_otherwise():
    class Sly(nn.Module):
        def forward(self, x):
            shifted = x + 1
            scaled = shifted * (3 if torch.compiler.is_compiling() else 2)  # traced_otherwise
            return scaled.sin()

    return Model(Sly), (rows(),)


def side_effect():
    journal = []

    def note():
        if not torch.compiler.is_compiling():
            journal.append("visited")  # side_effect

    class Noting(nn.Module):
        def forward(self, x):
            note()
            return x.cos()

    return Model(Noting), (rows(),)
