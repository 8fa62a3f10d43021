import functools

import pytest
import torch

from compile_suite import Run, scenario


@pytest.mark.parametrize("width", [2, 3])
@scenario(fake=True, ops="addmm", rtol=1e-4, requires="float64", links="https://example.org/1", timeout=120)
def trains(run: Run, width):
    layer = torch.nn.Linear(4, width).to(run.device)
    layer.weight.main_grad = torch.zeros(width, 4)
    optimizer = torch.optim.Adam(layer.parameters())
    optimizer.average = torch.zeros(7)
    run.compile(layer, dynamic=False)(torch.randn(3, 4, device=run.device)).sum().backward()
    optimizer.step()
    run.observe(layer=layer, optimizer=optimizer)


@scenario
def same_graph_twice(run):
    weight = torch.randn(3, 3, requires_grad=True)
    for function in (lambda x, w: (x @ w).sin(), lambda x, w: (x @ w).sin()):
        run.compile(function)(torch.ones(3, 3), weight).sum().backward()
    return weight


@scenario
def through_a_partial(run):
    model = torch.nn.Sequential(torch.nn.Linear(5, 5), torch.nn.Dropout(0.5))
    return run.compile(functools.partial(model))(torch.ones(2, 5))


@scenario
def sparse(run):
    return run.compile(lambda x: x * 2)(torch.ones(2).to_sparse())


@scenario
def refuses(run):
    with run.raises(ValueError, match="odd"):

        @run.compile
        def halve(x):
            if len(x) % 2:
                raise ValueError("odd")
            return x[: len(x) // 2]

        halve(torch.ones(3))


@scenario(modes=["dynamo"])
def wrong_value(run):
    run.compile(lambda x: x + 0.5 * torch.compiler.is_compiling())(torch.ones(4))


@scenario(modes=["dynamo"])
def shares_storage(run):
    run.compile(lambda x: x[:] if torch.compiler.is_compiling() else x.clone())(torch.ones(4))


@scenario(modes=["dynamo"])
def raises(run):
    run.compile(lambda x: x.view(7 if torch.compiler.is_compiling() else 4))(torch.ones(4))
