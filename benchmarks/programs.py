"""Sixteen small forward-and-backward programs, which the peer and compile-suite both run."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch.nn import functional

Program = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

PROGRAMS: dict[str, Program] = {
    "add_relu": lambda x, y: (x + y).relu(),
    "attention": lambda x, y: (x @ y.t()).softmax(-1) @ y,
    "cat_tanh": lambda x, y: torch.cat([x, y], 1).tanh(),
    "clamp_square": lambda x, y: (x.clamp(-1, 1) * y).square(),
    "cosine": lambda x, y: functional.cosine_similarity(x, y),
    "gated": lambda x, y: x.sigmoid() * y,
    "gelu": lambda x, y: functional.gelu(x * y),
    "layer_norm": lambda x, y: functional.layer_norm(x, (16,), y[0], y[1]),
    "linear_relu": lambda x, y: functional.linear(x, y).relu(),
    "log_softmax": lambda x, y: (x + y).log_softmax(-1),
    "mse": lambda x, y: functional.mse_loss(x, y),
    "rms_norm": lambda x, y: x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * y,
    "silu": lambda x, y: functional.silu(x) * y,
    "softplus": lambda x, y: functional.softplus(x - y),
    "trig": lambda x, y: x.sin() * y.cos(),
    "where": lambda x, y: torch.where(x > 0, x * y, y.exp()),
}


def inputs() -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    return torch.randn(8, 16, requires_grad=True), torch.randn(8, 16, requires_grad=True)
