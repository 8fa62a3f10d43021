"""Rounding is still recognised after it has passed through another operator or form, and a fault there still shows."""

import math

import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor


@torch.library.custom_op("noise_travels::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


def chain(x):
    return x.sin() * 1.7 + x.cos()


def fused(x):
    return chain(x.float()).to(x.dtype)


def faulty(x):
    return chain(x + 0.5)


def inputs():
    return [torch.randn(16, 256).bfloat16()]


FORMS = {
    "subclass": lambda f, x: f(TwoTensor(x, x.flip(0))),
    "jagged": lambda f, x: f(torch.nested.nested_tensor([x[:5], x[5:]], layout=torch.jagged)),
    "cond": lambda f, x: torch.cond(x[0, 0] > -9, f, torch.cos, (x,)),
    "custom_operator": lambda f, x: double(f(x)),
    "normal": lambda f, x: torch.normal(f(x), x.abs()),
    "bernoulli": lambda f, x: torch.bernoulli((f(x) * 4).sigmoid()),
    "listed_floats": lambda f, x: f(x[0]).tolist(),
    "listed_indices": lambda f, x: f(x).argmax(1).tolist(),
    "python_count": lambda f, x: int((f(x) > 0.5).sum()),
    "infinite_fill": lambda f, x: x.masked_fill(f(x) <= 0.5, -math.inf),
    "sorted_indices": lambda f, x: f(x).argsort(0),
    "narrowed_top_k": lambda f, x: f(x).topk(9).indices.int().t(),
}


@pytest.mark.parametrize("name", FORMS)
def test_rounding_is_accepted_and_a_fault_is_not(judge, name):
    def through(function):
        return lambda x: FORMS[name](function, x)

    accepted = judge(through(chain), through(fused), inputs)
    assert not accepted.red and accepted.accepted
    assert judge(through(chain), through(faulty), inputs).red


@pytest.mark.parametrize(("index", "is_red"), [(100, False), (900, False), (101, True), (500, True), (-500, True)])
@pytest.mark.parametrize("form", [torch.clone, int])
def test_a_tie_excuses_only_the_tied_elements(judge, index, is_red, form):
    def tied():
        keys = torch.randn(1000) - 10
        keys[100], keys[900] = 0.7, 0.7000001
        return [keys]

    found = judge(lambda x: form((x * 1.1).exp().argmax()), lambda _: form(torch.tensor(index)), tied)
    assert bool(found.red) == is_red


@pytest.mark.parametrize(("factor", "is_red"), [(1, False), (1.1, True)])
def test_a_backward_that_reads_nothing_of_its_forward_has_noise_too(judge, factor, is_red):
    def differences(x):
        return x[1:] / 2.1 - x[:-1] / 2.1

    def gradient(out, x):
        return torch.autograd.grad(out, x, torch.randn(out.shape).bfloat16())

    def leaf():
        return [torch.randn(999).bfloat16().requires_grad_()]

    found = judge(differences, lambda x: (differences(x.float()) * factor).bfloat16(), leaf, then=gradient)
    assert bool(found.red) == is_red


def test_the_sign_of_an_exact_zero_is_at_no_step(judge):
    def signs(x, zero=-0.0):
        return x + torch.ones_like(x).copysign((x.abs() * zero).floor())

    assert judge(signs, lambda x: signs(x, 0.0), lambda: [torch.randn(48)]).red
