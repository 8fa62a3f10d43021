"""Reported bugs that give a wrong value, dtype or gradient."""

from __future__ import annotations

import math

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values, parameter


@scenario(links=UPSTREAM + "126514", export=False)
def adam_zero_warmup_rate_gives_nan(run: Run) -> None:
    """An AdamW step at a warm-up rate of zero leaves the weights as they are."""
    weight = parameter([1, 2, 3], run.device, grad=[0.5, 0, -1])
    optimizer = torch.optim.AdamW([weight], lr=torch.tensor(0.02), foreach=False)
    warmup = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda count: count / 8)

    @run.compile
    def step(weight: torch.Tensor) -> None:
        optimizer.step()
        warmup.step()

    step(weight)
    assert_values(weight, [1, 2, 3])


@scenario(links=UPSTREAM + "189799")
def adding_zeros_flips_infinity(run: Run) -> None:
    """Adding zeros turns -0.0 into +0.0, whose reciprocal is +inf."""

    @run.compile
    def inverse_of_rounded(level: torch.Tensor) -> torch.Tensor:
        rounded = level.ceil()
        return (rounded + torch.zeros_like(rounded)).reciprocal()

    assert_values(inverse_of_rounded(torch.tensor([1.5, -0.25], device=run.device)), [0.5, math.inf])


@scenario(requires=["autocast", "bfloat16", "float16"], links=UPSTREAM + "194754", export=False)
def autocast_object_change_unguarded(run: Run) -> None:
    """Changing the dtype of a stored autocast object takes effect at the next call."""
    region = torch.autocast(run.device.type, dtype=torch.bfloat16)

    @run.compile
    def project(rows: torch.Tensor) -> torch.Tensor:
        with region:
            return rows @ rows

    for dtype in (torch.bfloat16, torch.float16):
        region.fast_dtype = dtype
        assert project(torch.eye(2, device=run.device)).dtype == dtype


@scenario(requires=["autocast", "bfloat16"], links=UPSTREAM + "179804")
def autocast_off_region_backward_in_bf16(run: Run) -> None:
    """A product that opts out of autocast has its backward in float32 too."""
    kind = run.device.type

    @run.compile
    def exact_head(features: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        with torch.autocast(kind, enabled=False):
            scores = features @ weight
        return scores[0] - scores[1]

    weight = parameter([[0.5, 1], [1, 2]], run.device)
    with torch.autocast(kind, dtype=torch.bfloat16):
        difference = exact_head(torch.tensor([[200.25, 200.125], [200, 200]], device=run.device), weight)
    difference.sum().backward()
    run.observe(weight=weight)
    assert_values(weight.grad, [[0.25], [0.125]])


@scenario(links=UPSTREAM + "184415")
def foreach_sub_ignores_alpha(run: Run) -> None:
    """`_foreach_sub` scales what it subtracts by `alpha`."""
    descend = run.compile(lambda weights, slopes: torch._foreach_sub(weights, slopes, alpha=0.25))
    weights = [torch.ones(3, 2, device=run.device), torch.ones(5, device=run.device)]
    for result in descend(weights, [weight * 2 for weight in weights]):
        assert_values(result, 0.5)


@scenario(requires="cpp_kernels", links=UPSTREAM + "191308")
def int8_matmul_skips_wraparound(run: Run) -> None:
    """A batched int8 product stays int8, and wraps around."""
    row, weights = (torch.full(shape, 10, dtype=torch.int8, device=run.device) for shape in ((1, 1, 3), (1, 3, 4)))
    result = run.compile(lambda row, weights: row @ weights)(row, weights)
    assert result.dtype == torch.int8
    assert_values(result, 300 - 256)


@scenario(strict=True, links=UPSTREAM + "194347")
def minimum_loses_zero_sign(run: Run) -> None:
    """The minimum of -0.0 and +0.0 has the sign that eager gives it."""
    first, second = torch.tensor([[2.0, -0.0, -1.0], [3.0, 0.0, 4.0]], device=run.device)
    assert_values(run.compile(lambda first, second: first.minimum(second))(first.clone(), second.clone()), [2, 0, -1])


@scenario(strict=True, links=UPSTREAM + "197109", export=False)
def channel_shuffle_drops_channels_last(run: Run) -> None:
    """Shuffling the channels of a channels-last tensor keeps the memory format that eager keeps."""
    channels = torch.arange(6.0, device=run.device).view(1, 6, 1, 1)
    images = channels.expand(2, 6, 3, 5).contiguous(memory_format=torch.channels_last)
    assert_values(run.compile(torch.nn.ChannelShuffle(3))(images)[0, :, 0, 0], [0, 2, 4, 1, 3, 5])
