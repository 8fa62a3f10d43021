"""Steps that are captured in a CUDA graph. Each body also runs uncaptured, on any device."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import assert_values, parameter
from compile_suite.scenarios._variants import FUSED, needing
from compile_suite.scenarios.grad_scaler._setup import ready_scaler

CAPTURED = [needing(False, name="uncaptured"), needing(True, "cuda_graphs", "capturable", name="captured")]


def _repeat(step: Callable[[], Any], times: int, captured: bool, device: torch.device) -> None:
    """Take the step ``times`` times: twice to warm up, and from then on by replaying its graph."""
    if not captured:
        for _ in range(times):
            step()
        return
    module = torch.get_device_module(device)
    side = module.Stream()
    side.wait_stream(module.current_stream())
    with module.stream(side):
        step()
        step()
    module.current_stream().wait_stream(side)
    graph = module.CUDAGraph()
    with module.graph(graph):
        step()
    for _ in range(times - 2):
        graph.replay()


@pytest.mark.parametrize("captured", CAPTURED)
@pytest.mark.parametrize("implementation", [needing("foreach", "foreach"), needing("fused", "fused_adam")])
@scenario(export=False)
def optimizer_step(run: Run, implementation: str, captured: bool) -> None:
    """Replaying a captured Adam step advances the weights and the step count each time."""
    weight = parameter([0, 0], run.device, grad=[1, -1])
    options: dict[str, Any] = {implementation: True, "capturable": captured}
    optimizer = torch.optim.Adam([weight], lr=0.5, **options)
    _repeat(run.compile(lambda: optimizer.step()), 5, captured, run.device)
    run.observe(optimizer=optimizer)
    assert_values(weight, [-2.5, 2.5], rtol=1e-4)
    assert_values(optimizer.state[weight]["step"], 5)


@pytest.mark.parametrize("capturable", [needing(False, name="neither"), needing(True, "capturable", name="one")])
@scenario(export=False)
def groups_differ_in_capturable(run: Run, capturable: bool) -> None:
    """A capturable group and an ordinary one take the same steps."""
    weights = [parameter([0, 0], run.device, grad=[1, -1]) for _ in range(2)]
    groups = [{"params": weights[:1], "capturable": capturable}, {"params": weights[1:], "capturable": False}]
    optimizer = torch.optim.AdamW(groups, lr=0.5, weight_decay=0.0)
    _repeat(run.compile(lambda: optimizer.step()), 3, False, run.device)
    run.observe(optimizer=optimizer)
    assert_values(torch.stack(list(weights)), [-1.5, 1.5], rtol=1e-4)


@scenario(requires=["cuda_graphs", "capturable"], modes="eager")  # Dynamo makes every group capturable
def capture_refuses_an_ordinary_group(run: Run) -> None:
    """Capturing a step is refused while any group is not capturable."""
    weights = [parameter([0, 0], run.device, grad=[1, -1]) for _ in range(2)]
    groups = [{"params": weights[:1], "capturable": True}, {"params": weights[1:], "capturable": False}]
    with run.raises(RuntimeError, match="capturable is False"):
        _repeat(torch.optim.Adam(groups).step, 3, True, run.device)


@pytest.mark.parametrize("captured", CAPTURED)
@scenario(requires="grad_scaler", export=False)
def scaled_backward(run: Run, captured: bool) -> None:
    """A captured forward and scaled backward feed a step that is taken outside the graph."""
    weight = parameter([1, 2], run.device, grad=[0, 0])
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), ready_scaler(run.device)
    loss = run.compile(lambda: scaler.scale(weight.square().sum()))
    _repeat(lambda: loss().backward(), 4, captured, run.device)
    assert_values(weight.grad, [32, 64])
    scaler.step(optimizer)
    scaler.update()
    run.observe(weight=weight, scaler=scaler)
    assert_values(weight, [-1, -2])


@pytest.mark.parametrize("captured", CAPTURED)
@pytest.mark.parametrize("name", FUSED[1:])
@scenario(requires="grad_scaler", export=False)
def scaled_fused_step(run: Run, name: str, captured: bool) -> None:
    """A fused optimizer needs no synchronisation, so the whole scaled step can be captured, and the scale grows."""
    weight, slope = parameter([0, 0], run.device, grad=[0, 0]), torch.tensor([1.0, -1.0], device=run.device)
    capturable = {} if name == "SGD" else {"capturable": captured}
    optimizer = getattr(torch.optim, name)([weight], lr=0.5, weight_decay=0.0, fused=True, **capturable)
    scaler = ready_scaler(run.device, growth_interval=2)
    loss = run.compile(lambda: scaler.scale((weight * slope).sum()))

    def step() -> None:
        optimizer.zero_grad(set_to_none=False)
        loss().backward()
        scaler.step(optimizer)
        scaler.update()

    _repeat(step, 4, captured, run.device)
    run.observe(optimizer=optimizer, scaler=scaler)
    assert_values(weight, [-2, 2], rtol=1e-4)
    assert scaler.get_scale() == 16.0


@pytest.mark.parametrize("phase", ["inference", "training"])
@scenario(export=False)
def reduce_overhead(run: Run, phase: str) -> None:
    """Under `mode="reduce-overhead"`, warm-up, recording and replay each see their own input."""
    weight = parameter([1, 2], run.device)

    @run.compile(mode="reduce-overhead")
    def loss(batch: torch.Tensor) -> torch.Tensor:
        return (weight * batch).square().sum()

    for gain in (1.0, 2.0, 3.0, 4.0):
        torch.compiler.cudagraph_mark_step_begin()
        weight.grad = None
        with torch.set_grad_enabled(phase == "training"):
            result = loss(torch.full((2,), gain, device=run.device))
        assert_values(result, 5 * gain**2)
        if phase == "training":
            result.backward()
            run.observe(weight=weight)
            assert_values(weight.grad, [2 * gain**2, 4 * gain**2])
