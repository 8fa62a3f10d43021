import pytest
import torch
from compile_suite import scenario


@scenario
def trains(run):
    layer = torch.nn.Linear(4, 2)
    run.compile(layer)(torch.randn(3, 4)).sum().backward()
    run.observe(layer=layer)


@scenario
@pytest.mark.parametrize("method", ["sin", "cos"])
def wrong_value(run, method):
    run.compile(lambda x: getattr(x, method)() + torch.compiler.is_compiling())(torch.randn(3))
