"""Makes eager draw the random numbers that Inductor does, so that a script's real dropout can be compared."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from compile_suite.eager.tensors import unobserved
from compile_suite.inductor import binaries
from compile_suite.standalone.compiler import compiler_settings


@contextlib.contextmanager
def drawing_as_inductor(cache: Path, device: str, memo: Path, saves: bool) -> Iterator[None]:
    """Inductor takes one seed from torch's generator for each random operator, in the order of the program.

    An element is then a function of that seed and of its place in memory. So a compiled ``rand`` of as many elements,
    called in the same order, gives the same numbers. That fails where a graph also leaves a draw to ATen, or drops an
    unused one. Whoever uses this must take agreement as the proof that it worked.

    Compiling takes seconds in a new process. So one run ``saves`` its numbers as ``memo``, and later runs read them.
    """
    earlier, made_here = iter(torch.load(memo)) if memo.exists() else None, []

    def numbers_like(like: torch.Tensor, function: Any, bounds: Any) -> torch.Tensor:
        if earlier:
            torch.ops.aten.randint.low_out(-(2**63), 2**63 - 1, [1], out=like.new_empty(1, dtype=torch.int64))
            return next(earlier)
        numbers = _kernel(function, bounds, like.device, cache)(like)
        made_here.extend([numbers.clone()] if saves else [])
        return numbers

    def drawn(function: Any, size: Any, strides: Any = None, bounds: Any = (), **made: Any) -> torch.Tensor:
        place, strides = torch.device(made.get("device") or "cpu"), strides or _strides_like(size)
        with unobserved():
            like = torch.empty(math.prod(size), dtype=torch.uint8, device=place)
            numbers = numbers_like(like, function, bounds) if len(like) else like
            return numbers.as_strided(size, strides).to(made.get("dtype") or numbers.dtype)

    def like(function: Any, tensor: torch.Tensor, memory_format: Any = None, **made: Any) -> torch.Tensor:
        with unobserved():
            form = torch.empty_like(tensor, device="meta", memory_format=memory_format or torch.preserve_format)
        return drawn(function, tensor.shape, form.stride(), **{"dtype": tensor.dtype, "device": tensor.device} | made)

    def dropout(tensor: torch.Tensor, p: float, train: bool) -> torch.Tensor:
        if not train or p in (0, 1):
            return tensor * 0 if train and p else tensor
        return like(_kept, tensor, bounds=(p, tensor.dtype), dtype=torch.bool) * tensor * (1 / (1 - p))

    def randint(low: int, high: int, size: Any, **made: Any) -> torch.Tensor:
        return drawn(torch.randint, size, bounds=(low, high), **made)

    kernels: dict[str, Callable[..., Any]] = {"randint.low": randint, "randint": functools.partial(randint, 0)}
    for function in (torch.rand, torch.randn):
        kernels[function.__name__] = functools.partial(drawn, function)
        kernels[f"{function.__name__}_like"] = functools.partial(like, function)
    key = torch._C._dispatch_key_for_device(torch.device(device).type)
    with torch.library._scoped_library("aten", "IMPL") as library:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            library.impl("dropout", dropout, f"Autograd{key}")
            for name, kernel in {"dropout": dropout, **kernels}.items():
                library.impl(name, kernel, key)
        yield
    if saves and not earlier:
        torch.save(made_here, memo)


def _kept(p: float, kind: torch.dtype, size: Any, device: torch.device, dtype: Any) -> torch.Tensor:
    """Dropout's mask. Where 16 bits are rounded on the way to it is Inductor's affair."""
    return torch.native_dropout(torch.ones(size, dtype=kind, device=device), p, True)[1]


def _strides_like(size: Any) -> list[int]:
    return [math.prod(size[index + 1 :]) for index in range(len(size))]


@functools.cache
def _kernel(function: Any, bounds: tuple[Any, ...], device: torch.device, cache: Path) -> Callable[..., torch.Tensor]:
    """Without Dynamo, which is off in an eager run. It takes any tensor of the wanted length."""

    def draw(like: torch.Tensor) -> torch.Tensor:
        return function(*bounds, (like.shape[0],), device=device, dtype=None if bounds else torch.float32)

    with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
        graph = make_fx(draw, tracing_mode="symbolic")(torch.empty(1 << 16, dtype=torch.uint8, device=device))
        with binaries.reusing(cache), compiler_settings(aligns_draws=False):
            return torch._inductor.compile(graph, [next(iter(graph.graph.nodes)).meta["val"]])
