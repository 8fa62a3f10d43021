"""Numbers that leave tensors for Python or numpy, where no operator shows what becomes of them."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from compile_suite.eager.marks import Mark, Marks


@contextlib.contextmanager
def marking_escapes(marks: Marks, in_region: Callable[[], bool], seed: int) -> Iterator[None]:
    """With a ``seed``, a power of a step count also gets the error that float32 would give it.

    Torch's optimizers take ``step.item()`` in eager and keep the tensor when compiled. That moves Adam's
    ``1 - beta**step`` from float64 to float32, where it cancels to four digits. No eager run shows that error.
    """
    item, to_numpy = torch.Tensor.item, torch.Tensor.numpy
    draws = random.Random(seed)
    error = draws.choice((-1, 1)) * draws.uniform(0.5, 1) * torch.finfo(torch.float32).eps / 2 * bool(seed)

    class Count(float):
        def __rpow__(self, base: Any, _: Any = None) -> Any:
            if not isinstance(base, float):
                return base ** float(self)
            marks.meet(Mark.SCALAR)
            return (base * (1 + error)) ** float(self)

        def __reduce__(self) -> Any:
            return float, (float(self),)

    def counted(tensor: torch.Tensor) -> Any:
        number = item(tensor)
        is_count = in_region() and tensor.dtype == torch.float32 and type(number) is float and number.is_integer()
        return Count(number) if is_count else number

    def marked(tensor: torch.Tensor, **keywords: Any) -> Any:
        if in_region():
            marks.meet(Mark.NUMPY)
        return to_numpy(tensor, **keywords)

    with mock.patch.multiple(torch.Tensor, item=counted, numpy=marked):
        yield
