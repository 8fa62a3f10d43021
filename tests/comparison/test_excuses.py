"""Each excuse in a pair: what it must accept, and the nearest fault that it must not."""

import math

import numpy
import pytest
import torch

from compile_suite.model.comparison import Excuse

SETTING = "torch._inductor.config.emulate_precision_casts"


def given(make, count=1):
    return lambda: [make() for _ in range(count)]


def in_float32(function):
    """As a fused kernel does, which rounds only what it stores."""
    return lambda *args: function(*(arg.float() for arg in args)).to(args[0].dtype)


def with_one(function, index, change):
    def changed(*args):
        result = function(*args).clone()
        result.view(-1)[index] = change(result.view(-1)[index])
        return result

    return changed


def one_by_one(values):
    return torch.from_numpy(numpy.array(values.numpy().cumsum(0)[-1]))


def in_float64(a, b):
    return (a.double() @ b.double()).float()


def corrected(power):
    return lambda x: x / (1 - power(0.9999, torch.tensor(1.0))) / 1e4


def by_item(beta, step):
    return beta ** step.item()


def hypotenuse(a):
    return (a * a + a * a).sqrt()


def order(x):
    return x.softmax(-1).argsort(stable=True)


def repeating(indices):
    return torch.cat([indices[:30], indices[29:30], indices[31:]])


def quantised(x):
    return (x * 23.3).round().int()


def stalled(x):
    return x.new_zeros(1).index_put_((torch.zeros(len(x), dtype=torch.long),), x, accumulate=True)


def numpys(add_up):
    return lambda x: torch.from_numpy(add_up(x.numpy()))


def residual(x):
    return x - x.half().float()


POSITIVE = given(lambda: torch.rand(16385) + 0.5)
BFLOAT16 = given(lambda: torch.randn(1000).bfloat16())
NEAR_ONE = given(lambda: torch.rand(64) + 1)
# The excuse, eager, what rounds otherwise, the fault, and the inputs.
PAIRS = {
    "a_long_sum": (Excuse.NOISE, torch.sum, one_by_one, lambda x: x[:-1].sum(), given(lambda: torch.rand(20000) + 0.5)),
    "repeated_terms": (
        Excuse.NOISE,
        torch.sum,
        one_by_one,
        lambda x: x[:-1].sum(),
        given(lambda: torch.full([3000], 0.1)),
    ),
    "large_products": (
        Excuse.NOISE,
        torch.mm,
        in_float64,
        with_one(in_float64, 777, lambda value: value + 1),
        given(lambda: torch.randn(256, 256) * 30, 2),
    ),
    "a_step_count": (
        Excuse.SCALAR,
        corrected(by_item),
        corrected(torch.pow),
        lambda x: corrected(by_item)(x) * 1.005,
        NEAR_ONE,
    ),
    "an_overflow": (
        Excuse.OVERFLOW,
        hypotenuse,
        in_float32(hypotenuse),
        lambda a: in_float32(hypotenuse)(a) * 1.1,
        given(lambda: (torch.rand(64) * 300 + 200).half()),
    ),
    "a_tie": (Excuse.TIE, order, lambda x: order(x.float()), lambda x: repeating(order(x)), BFLOAT16),
    "a_tie_in_top_k": (
        Excuse.TIE,
        lambda x: x.softmax(-1).topk(900, largest=False).indices,
        lambda x: order(x.float())[:900],
        lambda x: repeating(order(x)[:900]),
        BFLOAT16,
    ),
    "a_step": (
        Excuse.STEP,
        quantised,
        lambda x: quantised(x.float()),
        lambda x: (x.float() * 23.3 + 0.3 * (x.abs() > 0.7)).round().int(),
        given(lambda: torch.randn(20000).bfloat16()),
    ),
    "a_stalled_sum": (
        Excuse.STALL,
        stalled,
        lambda x: x.float().sum(0, keepdim=True).bfloat16(),
        lambda x: x.float().sum(0, keepdim=True).bfloat16() / 2,
        given(lambda: (torch.randn(3000) / 10 + 1).bfloat16()),
    ),
    "a_cast": (
        Excuse.CAST,
        lambda x: x.half().float().sin(),
        torch.sin,
        lambda x: x.bfloat16().float().sin() * 1.01,
        NEAR_ONE,
    ),
    "numpy": (
        Excuse.NUMPY,
        numpys(lambda x: x.astype("d").sum(0).astype("f")),
        numpys(lambda x: x.sum(0)),
        numpys(lambda x: x[:-1].sum(0)),
        given(lambda: torch.full([3000, 4], 0.1)),
    ),
    "an_approximation": (
        Excuse.APPROXIMATE,
        torch.expm1,
        lambda x: x.exp() - 1,
        lambda x: x,
        given(lambda: torch.randn(999) * 2e-3),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_an_excuse_is_named_and_covers_only_its_own(judge, name):
    excuse, eager, rounded, faulty, inputs = PAIRS[name]
    accepted = judge(eager, rounded, inputs)
    assert not accepted.red and [*accepted.accepted] == [excuse]
    assert accepted.all_notes[0].startswith(f"accepted by the float64 rule, as {excuse.value}: call 1, out")
    assert judge(eager, faulty, inputs).red


def test_ordinary_noise_takes_one_float64_run(judge):
    _, eager, rounded, _, inputs = PAIRS["large_products"]
    assert judge(eager, rounded, inputs).accepted and judge.float64_runs == 1


def test_a_small_element_cannot_hide_behind_the_noise_of_large_ones(judge):
    def inputs():
        return [torch.randn(4096).index_fill(0, torch.tensor(7), 1e-6) * 1e6]

    def rounded(x):
        return (x.double() * 1.1 * 1.3).float()

    assert not judge(lambda x: x * 1.1 * 1.3, rounded, inputs).red
    assert judge(lambda x: x * 1.1 * 1.3, with_one(rounded, 7, lambda value: value * 1.01), inputs).red


def after_a_count(x):
    return x * by_item(0.9, torch.tensor(1.0))


# What a wider excuse once covered, or would: eager, the fault, the inputs, and a part of the message.
FAULTS = {
    "a_sum_drops_an_element": (torch.sum, lambda x: x[:-1].sum(), POSITIVE, ""),
    "the_wrong_correction": (torch.var, lambda x: x.var(correction=0), given(lambda: torch.randn(20000)), ""),
    "two_in_a_hundred_thousand": (torch.sin, lambda x: x.sin() * 1.00002, NEAR_ONE, "0.002% too large"),
    "beside_a_step_count": (after_a_count, lambda x: after_a_count(x) * 1.00002, NEAR_ONE, ""),
    "a_large_erf": (torch.erf, lambda x: x.erf() * 1.00002, NEAR_ONE, ""),
    "no_permutation": (lambda x: order(x) + 0, lambda x: repeating(order(x)), BFLOAT16, ""),
    "a_lost_overflow_check": (lambda x: (x * 1e5).half().isinf().any(), lambda x: x.isinf().any(), NEAR_ONE, SETTING),
    "the_same_in_python": (lambda x: bool((x * 1e5).half().isinf().any()), lambda _: False, NEAR_ONE, SETTING),
    "the_same_with_no_cast": (
        lambda x: (x * 6e4).isfinite(),
        torch.isfinite,
        given(lambda: (torch.rand(64) + 1.2).half()),
        SETTING,
    ),
    "an_overflowing_cast": (lambda x: (x * 1e5).half().float(), lambda x: x * 1e5, NEAR_ONE, SETTING),
    "saturation": (
        lambda x: x * 1.01,
        lambda x: (x * 1.01).clamp(max=65504),
        given(lambda: torch.tensor([1, 65300]).half()),
        "eager inf",
    ),
    "a_nan_from_nowhere": (torch.exp, with_one(torch.exp, 3, lambda _: math.nan), BFLOAT16, "nan"),
    "a_nan_that_is_lost": (torch.log, lambda x: x.log().nan_to_num(0), BFLOAT16, "eager nan"),
    "a_residual": (residual, torch.zeros_like, NEAR_ONE, SETTING),
    "a_tiny_residual": (residual, torch.zeros_like, given(lambda: torch.randn(64) / 500), SETTING),
    "its_mean": (lambda x: residual(x).abs().mean(), lambda x: x.sum() * 0, NEAR_ONE, SETTING),
    "its_inverse": (lambda x: 1 / residual(x).norm(), lambda x: x.sum() / 0, NEAR_ONE, SETTING),
    "high_and_low_parts": (lambda x: torch.cat([x, residual(x)]), lambda x: torch.cat([x, x * 0]), NEAR_ONE, SETTING),
    "a_small_part": (
        lambda x: torch.cat([x.repeat(20), residual(x)]),
        lambda x: torch.cat([x.repeat(20), x * 0]),
        NEAR_ONE,
        SETTING,
    ),
    "mostly_padding": (residual, torch.zeros_like, given(lambda: torch.randn(256) * (torch.arange(256) < 9)), SETTING),
    "whether_it_fits": (lambda x: x == x.half(), lambda x: x >= x, NEAR_ONE, SETTING),
    "the_same_by_equal": (lambda x: x.equal(x.half().float()), lambda _: True, NEAR_ONE, SETTING),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_beside_an_excuse_is_red(judge, name):
    *program, words = FAULTS[name]
    (found,) = judge(*program).red
    assert words in found.detail


@pytest.mark.parametrize(("dtype", "is_red"), [(torch.bfloat16, False), (torch.float32, True)])
def test_only_a_narrow_value_may_side_with_float64(judge, dtype, is_red):
    """Eager absorbs the small terms, as no simulated rounding does. Another output is narrow in both cases."""

    def inputs():
        return [torch.cat([torch.tensor([2 / torch.finfo(dtype).eps]), torch.ones(2000)]).to(dtype)]

    def beside(add_up):
        return lambda x: (add_up(x) - x[0], x.bfloat16() * 1.1)

    found = judge(beside(stalled), beside(lambda x: x.double().sum(0, keepdim=True).to(dtype)), inputs)
    assert bool(found.red) == is_red


def chosen(x):
    return x.sigmoid().topk(2).indices


@pytest.mark.parametrize(
    "made_into",
    [
        lambda indices: torch.zeros(64, 64).scatter(1, indices, 1.0),
        lambda indices: torch.zeros(64, 64, dtype=torch.bool).scatter(1, indices, True),
        lambda indices: indices.tolist(),
    ],
)
def test_a_tie_excuses_no_index_twice_in_a_mask_or_a_list(judge, made_into):
    def twice(x):
        indices = chosen(x)
        indices[0, 1] = indices[0, 0]
        return indices

    def judged(other):
        inputs = given(lambda: (torch.randn(64, 64) * 3).index_fill(1, torch.tensor([3, 9]), 6).bfloat16())
        return judge(lambda x: made_into(chosen(x)), lambda x: made_into(other(x)), inputs)

    tied = judged(lambda x: chosen(x.float()))
    assert tied.accepted and not tied.red
    assert judged(twice).red


def test_a_dropped_cast_before_a_relu_wipes_nothing_out(judge):
    inputs = given(lambda: torch.randn(256, 256), 2)
    found = judge(lambda x, w: (x.bfloat16().float() @ w).relu(), lambda x, w: (x @ w).relu(), inputs)
    assert not found.red and Excuse.CAST in found.accepted


def test_noise_that_vanishes_is_no_dropped_cast(judge):
    def eager(x):
        return (y := x.half().float()) * 1.1 / 1.1 - y

    assert not judge(eager, torch.zeros_like, given(lambda: torch.randn(999) * 1000)).red


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda x: x * 1.05, "is 5.00% too large"),
        (torch.neg, "is -1 times the right one"),
        (torch.zeros_like, "is about zero"),
        (lambda x: x[:1].expand_as(x), None),
        (lambda x: x * (torch.arange(8) > 1), None),
    ],
)
def test_a_pattern_is_offered_only_where_it_fits(judge, change, words):
    for seed in range(3):
        (found,) = judge(torch.sin, lambda x: change(x.sin()), given(lambda: torch.randn(16, 8)), seed).red
        assert f"the whole tensor {words}" in found.detail if words else "the whole tensor" not in found.detail
