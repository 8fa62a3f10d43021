"""Custom operators and numpy's random numbers, which a plain eager run does not check."""

import numpy
import pytest
import torch
from local import LocalRunner
from numpy.random import uniform

from compile_suite.model import Kind, Outcome

library = torch.library.Library("foreign", "FRAGMENT")
KERNELS = {
    "right": lambda x: x.sin(),
    "transposes": lambda x: x.sin().t().contiguous().t(),
    "writes": lambda x: x.sin_().clone(),
    "aliases": lambda x: x.view_as(x),
}
for name, kernel in KERNELS.items():
    library.define(f"{name}(Tensor x) -> Tensor")
    library.impl(name, kernel, "CPU")
    library.impl(name, torch.empty_like, "Meta")
library.define("optional(Tensor x, int option) -> Tensor")
library.impl("optional", lambda x, option: x.sin_().clone() if option == 1 else x.sin(), "CPU")
library.impl("optional", lambda x, option: torch.empty_like(x), "Meta")


class Wrapped(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.ops.foreign.right(x)

    @staticmethod
    def backward(ctx, gradient):
        return gradient


@pytest.fixture
def runner(tmp_path):
    return LocalRunner(tmp_path)


def calling(operator, requires_grad=False):
    def program(run):
        run.compile(lambda x: operator(x * 1).sum())(torch.randn(3, 4, requires_grad=requires_grad))

    return program


@pytest.mark.parametrize(
    ("name", "requires_grad", "words"),
    [
        ("transposes", False, "its fake kernel is wrong"),
        ("writes", False, "is not defined as mutable but was mutated"),
        ("aliases", False, "is not defined to alias output"),
        ("right", True, "its autograd registration is wrong"),
    ],
)
def test_a_wrong_registration_is_red_though_the_numbers_agree(runner, name, requires_grad, words):
    result = runner.cell(calling(getattr(torch.ops.foreign, name), requires_grad), "dynamo")
    assert result.signature.kind is Kind.REGISTRATION and result.signature.path == f"foreign::{name}"
    assert words in result.message and "(called at test_foreign_calls.py:" in result.message


def test_a_right_registration_is_green_and_checked_once(runner):
    program = calling(Wrapped.apply, requires_grad=True)
    cells = [runner.cell(program, mode) for mode in ("dynamo", "aot")]
    assert [(cell.outcome, cell.custom_ops, cell.notes) for cell in cells] == [
        (Outcome.PASS, ["foreign::right"], [])
    ] * 2
    assert runner.runs.count("opcheck") == 1


def test_each_value_of_an_option_is_checked_or_counted(runner):
    def with_options(options):
        return calling(lambda x: sum(torch.ops.foreign.optional(x * 1, option) for option in options))

    assert runner.cell(with_options([0, 1]), "dynamo").signature.kind is Kind.REGISTRATION
    assert "beyond its first 16 kinds of arguments" in runner.cell(with_options(range(2, 19)), "dynamo").notes[0]


def noisy(x):
    return (x + torch.from_numpy(numpy.random.randn(2, 2) * uniform(1, 2, 2)).float()).sin()


def traced(run):
    run.compile(noisy)(torch.from_numpy(numpy.random.randn(2, 2)).float())


def left_to_numpy(run):
    run.compile(lambda x: torch.compiler.disable(noisy)(x).cos())(torch.ones(2, 2))


def test_numpys_random_numbers_are_as_valid_as_torchs(runner):
    result = runner.cell(traced, "dynamo")
    assert result.outcome is Outcome.PASS and "numpy.random's randn, uniform" in result.notes[0]
    assert len(result.notes) == 1, result.notes
    assert runner.cell(traced, "faulty:value").signature.kind is Kind.VALUE
    assert runner.cell(left_to_numpy, "dynamo").outcome is Outcome.PASS
