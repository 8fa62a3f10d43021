"""Samples that the catalog gives as source, such as ``F.gelu(x(4, 9), approximate='tanh')``."""

from __future__ import annotations

import ast
from typing import Any

import torch

from compile_suite.conformance.candidate import Candidate


def written_call(text: str, dtype: torch.dtype) -> Candidate:
    """``x(*shape)`` is a random tensor of the cell's dtype, and ``below(n, *shape)`` one of indices."""
    call = ast.parse(text, mode="eval").body
    assert isinstance(call, ast.Call)
    function = ast.unparse(call.func)
    call.func = ast.Name("given")
    names: dict[str, Any] = {
        "torch": torch,
        "dtype": dtype,
        "x": lambda *shape: torch.testing.make_tensor(shape, dtype=dtype, device="cpu", low=-3, high=3),
        "below": lambda high, *shape: torch.randint(high, shape),
        "given": lambda *args, **kwargs: (args, kwargs),
    }
    args, kwargs = eval(ast.unparse(call), names)
    head = f"({function})" if function.startswith("lambda") else function.removeprefix("F.").removeprefix("torch.")
    return Candidate(head, function, args, kwargs)
