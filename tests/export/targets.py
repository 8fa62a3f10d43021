"""Targets of `check` that are right under torch.compile. A comment marks each line that an explanation must name."""

import dataclasses

import torch
from torch.export import Dim

ROWS = {"x": {0: Dim("rows", min=1, max=50)}}
AUTO = {"x": {0: Dim.AUTO, 1: Dim.AUTO}}
BOUNDED = {"x": {0: Dim.DYNAMIC(min=2, max=16)}}
HUGE = {"x": {0: Dim("rows", max=1 << 40)}}
MISSPELT = {"y": {0: Dim("rows")}}


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


def plain():
    layer = torch.nn.Linear(4, 3)
    return lambda x: layer(x).relu(), rows(5)


def beyond_its_range():
    return plain()[0], rows(5, 51, 7)


def changing_rows():
    return plain()[0], rows(5, 9, 1)


def wrong_at_the_top():
    def last(x):
        return x + (torch.arange(x.shape[0]) == 49)[:, None] * torch.compiler.is_exporting()

    return last, rows(5)


def branch_on_one():
    return lambda x: x + 1 if x.shape[0] == 1 else x - 1, rows(5)


def branch_on_an_unseen_one():
    return branch_on_one()[0], rows(5, 9)


def branch_on_many():
    def clipped(x):
        if x.shape[0] > 8:  # many
            return x[:8]
        return x * 2

    return clipped, rows(5)


def branch_between_calls():
    return branch_on_many()[0], rows(5, 9)


def branch_on_data():
    def sign(x):
        return x if x.sum() > 0 else -x  # data

    return lambda x: sign(x) * 2, rows(5)


def fixed_rows():
    def shifted(x):
        return x + torch.ones(5, 4)  # fixed

    return shifted, rows(5)


def given_twice():
    x = torch.randn(3)
    return lambda query, key: query * 2 - key, (x, x)


def frozen_values():
    example = torch.randn(3)
    return lambda x: x - (example if torch.compiler.is_exporting() else x), (example.clone(),)


class Counting(torch.nn.Module):
    calls, last = 0, None

    def __init__(self, uses_count):
        super().__init__()
        self.uses_count = uses_count

    def forward(self, x):
        self.calls += 1
        if not self.uses_count:
            self.last = x.sin()
        return x.sin() * (self.calls + 1 if self.uses_count else 2)


def python_counter():
    return Counting(True), rows(5)


def harmless_notes():
    return Counting(False), rows(5)


class Doubling(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.ones(4))

    def forward(self, x):
        self.level.mul_(1 if torch.compiler.is_exporting() else 2)
        return x + 1


def state_that_no_output_shows():
    return Doubling(), rows(5)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


def unregistered_argument():
    return lambda batch: batch.x * 2, (Batch(torch.randn(3)),)


def returns_named_tuple():
    return lambda x: x.max(0), rows(5)


def other_dtype():
    return lambda x: x * 2 + 1, [*rows(5), (torch.randn(5, 4, dtype=torch.float64),)]


class Growing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return self.total.add_(x.sum(0)) * 2


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(50, 4))
        self.register_buffer("used", torch.tensor(0))

    def forward(self, x):
        self.rows.index_copy_(0, self.used + torch.arange(x.shape[0]), x)
        self.used.add_(x.shape[0])
        return self.rows.sum(0)


def cache_that_its_calls_fill():
    return Cache(), rows(25)


def one_row_first():
    return plain()[0], rows(1, 4)


def frozen_position():
    def pick(x, position):
        return x[torch.tensor([2]) if torch.compiler.is_exporting() else position]

    return pick, (torch.randn(5), torch.tensor([2]))


def ignored_mask():
    return lambda x, mask: x * (1 if torch.compiler.is_exporting() else mask), (
        torch.randn(2, 3),
        torch.ones(2, 3).long(),
    )


def spectral_norm():
    return torch.nn.utils.spectral_norm(torch.nn.Linear(4, 3)).eval(), rows(5)


def stateful_beyond_its_range():
    return Growing(), rows(5, 51, 7)
