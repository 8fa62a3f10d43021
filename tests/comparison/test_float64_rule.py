"""The rule must accept other roundings of the same mathematics, and nothing else."""

import pytest
import torch
from torch.nn import functional


def randn(*shape, count=1, dtype=torch.float32, scale=1.0, shift=0.0):
    return lambda: [(torch.randn(shape) * scale + shift).to(dtype) for _ in range(count)]


def widened(function):
    return lambda *args: function(*(arg.float() for arg in args)).to(args[0].dtype)


def blend(a, b, c):
    return (a * b + c) * a - b * c


def sum_in_lanes(values):
    return torch.from_numpy(values.view(-1, 16).numpy().cumsum(0)[-1]).sum()


def centred():
    values = torch.randn(200_000)
    return [values - values.mean()]


def normalise(values):
    mean = values.mean(-1, keepdim=True)
    return (values - mean) * ((values - mean).square().mean(-1, keepdim=True) + 1e-5).rsqrt()


def dropped(a, b, c):
    return blend(a * functional.dropout(torch.ones(a.shape)).to(a.dtype), b, c + torch.randn(c.shape).to(c.dtype))


def under_autocast(a, b):
    with torch.autocast("cpu"):
        return functional.linear(a, b, b[0]).float()


def hypotenuse(a, b):
    return (a * a + b * b).sqrt()


def deep(x, w):
    for _ in range(12):
        x = functional.layer_norm(x + (x @ w / 6).tanh(), (32,))
    return x


def first_update(product):
    def update(a, b):
        gradient = product(a, b).float()
        return gradient / (gradient.abs() + 1e-8)

    return update


def total(x):
    return x.softmax(1).sum(1)


def bits(values):
    return values.view(torch.int16)


ROUNDING = {
    "adams_first_update": (
        first_update(lambda a, b: (a * 1.1) @ b),
        first_update(widened(lambda a, b: (a * 1.1) @ b)),
        randn(64, 64, count=2, dtype=torch.bfloat16),
    ),
    "floor_at_the_edge": (lambda x: total(x).floor(), lambda x: total(x.flip(1)).floor(), randn(64, 37)),
    "comparison_at_the_edge": (lambda x: total(x) >= 1, lambda x: total(x.flip(1)) >= 1, randn(64, 37)),
    "count_at_the_edge": (lambda x: (total(x) >= 1).sum(), lambda x: (total(x.flip(1)) >= 1).sum(), randn(999, 37)),
    "bit_view": (
        lambda x: bits(x.exp() * 1.1),
        lambda x: bits((x.float().exp() * 1.1).half()),
        randn(999, dtype=torch.half),
    ),
    "stalled_sum": (
        lambda x: x.new_zeros(1).index_put_((torch.zeros(len(x), dtype=torch.long),), x, accumulate=True),
        lambda x: x.float().sum(0, keepdim=True).bfloat16(),
        randn(3000, dtype=torch.bfloat16, scale=0.1, shift=1),
    ),
    "fused_bfloat16": (blend, widened(blend), randn(200, 200, count=3, dtype=torch.bfloat16)),
    "random_numbers": (dropped, widened(dropped), randn(64, 64, count=3, dtype=torch.bfloat16)),
    "cancelling_scalar_sum": (torch.sum, sum_in_lanes, centred),
    "large_mean": (lambda x: functional.layer_norm(x, (256,)), normalise, randn(64, 256, shift=1000)),
    "overflow_in_eager": (hypotenuse, widened(hypotenuse), randn(99, count=2, dtype=torch.float16, scale=300)),
    "autocast": (
        under_autocast,
        lambda a, b: (a.bfloat16() @ b.bfloat16().t() + b[0].bfloat16()).float(),
        randn(64, 64, count=2),
    ),
    "argmax_near_ties": (
        lambda a, b: (a + b).argmax(1),
        lambda a, b: (a.float() + b).argmax(1),
        randn(900, 64, count=2, dtype=torch.bfloat16),
    ),
}


def one_wrong(values):
    values = values.exp()
    values[777_777] *= 1.01
    return values


def halves():
    return [torch.arange(-20, 20) + 0.5]


def with_one_flipped(update):
    def flipped(a, b):
        result = update(a, b)
        result.view(-1)[(a @ b).abs().flatten().argsort()[2000]] *= -1
        return result

    return flipped


FAULTS = {
    "a_flip_far_from_the_edge": (
        first_update(torch.mm),
        with_one_flipped(first_update(torch.mm)),
        randn(64, 64, count=2, dtype=torch.bfloat16),
    ),
    "two_steps_at_the_edge": (lambda x: total(x).floor(), lambda x: total(x).floor() + 1, randn(64, 37)),
    "ceil_for_floor": (lambda x: (x * 1.1).floor(), lambda x: (x * 1.1).ceil(), randn(500, dtype=torch.bfloat16)),
    "five_percent_in_bfloat16": (deep, lambda x, w: deep(x, w) * 1.05, randn(32, 32, count=2, dtype=torch.bfloat16)),
    "lost_accuracy": (
        lambda x: x.var(1),
        lambda x: x.var(1) * torch.tensor([1.02, 0.99, 1.01]),
        randn(3, 9000, shift=3e5),
    ),
    "a_tenth_of_a_percent": (deep, lambda x, w: deep(x, w) * 1.001, randn(32, 32, count=2)),
    "a_tenth_of_a_percent_in_a_sum": (torch.sum, lambda x: x.sum() * 1.001, randn(200_000, shift=1)),
    "one_in_a_million": (torch.exp, one_wrong, randn(1_000_000)),
    "tiny_values": (torch.sin, lambda x: x.sin() * 1.001, randn(50, scale=1e-8)),
    "beside_a_huge_element": (
        lambda x: x * 3,
        lambda x: x * torch.tensor([3, 3.003]),
        lambda: [torch.tensor([1e9 / 7, 0.7])],
    ),
    "random_numbers": (dropped, lambda *args: dropped(*args) * 1.001, randn(64, 64, count=3)),
    "bias_in_bfloat16": (blend, lambda *args: blend(*args) + 0.1, randn(64, 64, count=3, dtype=torch.bfloat16)),
    "lower_precision": (torch.mm, lambda a, b: (a.bfloat16() @ b.bfloat16()).float(), randn(32, 32, count=2)),
    "float32_after_bfloat16": (
        lambda x: x.float().exp(),
        lambda x: x.float().exp() * 1.001,
        randn(99, dtype=torch.bfloat16),
    ),
    "ties_rounded_wrongly": (lambda x: (x * 1).round(), lambda x: (x + 0.5).floor(), halves),
    "comparison_at_the_bound": (lambda x: x > 0.1, lambda x: x.double() > 0.1, lambda: [torch.tensor([0.1, 0.3])]),
    "overflow_only_when_compiled": (
        widened(hypotenuse),
        hypotenuse,
        randn(99, count=2, dtype=torch.float16, scale=300),
    ),
}


@pytest.mark.parametrize("name", ROUNDING)
def test_rounding_is_accepted_and_said(judge, name):
    found = [judge(*ROUNDING[name], seed) for seed in range(5)]
    assert [comparison.red for comparison in found] == [[]] * 5
    assert any(comparison.accepted for comparison in found)


@pytest.mark.parametrize("name", FAULTS)
def test_the_rule_is_no_blindfold(judge, name):
    assert judge(*FAULTS[name]).red


def test_the_worst_element_is_named(judge):
    (found,) = judge(*FAULTS["one_in_a_million"]).red
    assert found.detail.startswith("1 of 1000000 elements, worst at [777777]: eager ")
