"""Samples of an operator or a module: how one is stored, and the calls that check it."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch._dynamo
from torch.utils._pytree import tree_map_only

from compile_suite.standalone.run import Driver

Function = Callable[..., Any]

_CHANCE = 1e-9  # that a right generator is taken for a wrong one


@contextlib.contextmanager
def importing_databases() -> Iterator[None]:
    """Torch's test helpers freeze ``torch.backends``, and reseed around random operators, which no graph survives."""
    with mock.patch.object(torch.backends, "disable_global_flags", lambda: None):
        yield
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.testing._internal.") and "wrapper_set_seed" in vars(module):
            vars(module)["wrapper_set_seed"] = call


@functools.cache
def described_operators() -> dict[str, Any]:
    with importing_databases():
        from torch.testing._internal.common_methods_invocations import op_db
    return {entry.full_name: entry for entry in op_db}


def call(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def on_a_copy(function: Function) -> Function:
    """An in-place form cannot be differentiated on a leaf."""
    return lambda first, *args, **kwargs: function(first.clone(), *args, **kwargs)


def function_of(source: str) -> Function:
    helpers = {"described": lambda name: described_operators()[name], "on_a_copy": on_a_copy}
    return eval(source, {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional, "call": call, **helpers})


def unpack(source: str, data: bytes, device: torch.device) -> tuple[Function, tuple[Any, ...], dict[str, Any]]:
    function = function_of(source)
    args, kwargs, after = torch.load(io.BytesIO(data), map_location=device, weights_only=False)
    # It is no input, since one named "device" hides torch.device in the code of an exported program.
    if str(kwargs.get("device")) == "cpu":
        function = functools.partial(function, device=str(device))
        del kwargs["device"]
    if args and isinstance(args[0], torch.nn.modules.lazy.LazyModuleMixin):
        args[0].to(device)  # type: ignore[attr-defined]  # a weight without values is loaded on the CPU

    def sample(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return result if after is None else after(result)

    return sample, args, kwargs


def _with_plain_tuples(function: Function) -> Function:
    return lambda *args, **kwargs: tuple(out) if isinstance(out := function(*args, **kwargs), tuple) else out


@contextlib.contextmanager
def _compiling(settings: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yields the keywords for ``torch.compile``."""
    # As under fullgraph=True. Otherwise an operator whose sizes depend on data never reaches a backend.
    captures = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}
    with torch._dynamo.config.patch(captures if "data-dependent" in settings else {}):
        yield {"dynamic": "dynamic" in settings}


def check_samples(driver: Driver, samples: Sequence[tuple[str, bytes]], settings: Collection[str]) -> None:
    """One call and its backward. Of several samples, the n-th is ``args[n]`` and gives ``out[n]``."""
    unpacked = [unpack(source, data, driver.device) for source, data in samples]
    if "exported" in settings:  # a program that returns one of torch's named tuples cannot be saved
        unpacked = [(_with_plain_tuples(function), args, kwargs) for function, args, kwargs in unpacked]
    functions = [function for function, _, _ in unpacked]

    def together(*given: Any) -> list[Any]:
        return [function(*args, **kwargs) for function, (args, kwargs) in zip(functions, given)]  # noqa: B905

    shared: Any = (together, tuple((args, kwargs) for _, args, kwargs in unpacked), {})
    function, args, kwargs = unpacked[0] if len(unpacked) == 1 else shared
    with _compiling(settings) as keywords:
        region = driver.region(function, keywords)(args, kwargs)
        if "undefined" in settings:  # such as ``empty``, of which all but the values is compared
            driver.observe(out=tree_map_only(torch.Tensor, torch.Tensor.zero_, driver.result_of(region)))
        else:
            driver.attempt(region)


def check_draws(driver: Driver, source: str, data: bytes, support: str) -> None:
    """A backend's generator need not give eager's numbers, so only what is true of all draws is observed.

    The distribution is held against eager's by the two-sample test of Kolmogorov and Smirnov.
    """
    function, args, kwargs = unpack(source, data, driver.device)
    with _compiling(()) as keywords:
        region = driver.region(function, keywords)(args, kwargs)
        first, second = (driver.result_of(region) for _ in range(2))
    drawn, expected = (it.cpu().double().flatten().sort().values for it in (first, function(*args, **kwargs)))
    outside = drawn[~eval(support, {"x": drawn})]
    points = torch.cat([drawn, expected])
    gaps = torch.searchsorted(drawn, points, right=True) - torch.searchsorted(expected, points, right=True)
    gap, bound = int(gaps.abs().max()) / len(drawn), math.sqrt(-math.log(_CHANCE / 2) / len(drawn))
    driver.observe(
        form=f"{first.dtype} {list(first.shape)}",
        support=f"draws {float(outside[-1])}" if len(outside) else f"draws only {support}",
        distribution=f"is {gap:.1%} away from eager's" if gap > bound else "is that of eager",
        second_call="repeats the first" if torch.equal(first, second) else "draws anew",
    )
