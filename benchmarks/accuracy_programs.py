"""The programs of the accuracy benchmark. Each returns a callable and its arguments, in the default dtype."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

Built = tuple[Callable[..., Any], tuple[Any, ...]]


def _on(function: Callable[..., Any], *shapes: tuple[int, ...], scale: float = 1, shift: float = 0) -> Built:
    return function, tuple((torch.randn(shape) * scale + shift).requires_grad_() for shape in shapes)


def _mlp(depth: int, activation: type[nn.Module]) -> nn.Module:
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(64, 64), activation())))


def _convolutions() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 4, 3))


def _rotary(x: torch.Tensor) -> torch.Tensor:
    angles = torch.arange(x.shape[0]).float()[:, None] * 1e4 ** -torch.linspace(0, 1, 32).float()
    first, second = x.chunk(2, -1)
    cosine, sine = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cosine - second * sine, first * sine + second * cosine], -1)


def _experts(x: torch.Tensor, router: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    weights, chosen = (x @ router / 8).softmax(-1).topk(2)
    return (weights[..., None] * values[chosen]).sum(1)


def _recurrence(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    state = x[0]
    for row in x[1:]:
        state = (state @ weight / 8 + row).tanh()
    return state


def _fake_quantised(x: torch.Tensor) -> torch.Tensor:
    step = x.detach().abs().amax(-1, keepdim=True) / 15
    return x + ((x / step).round() * step - x).detach()


def _adam(weight: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    gradient = (a.tanh() @ b).detach()
    return weight - 0.1 * gradient / (gradient.abs() + 1e-4)


def _labels(x: torch.Tensor) -> torch.Tensor:
    return torch.arange(len(x)) % x.shape[1]


PROGRAMS: dict[str, Callable[[], Built]] = {
    "pointwise": lambda: _on(lambda a, b: (a * b + a).sin() * b.sigmoid(), (64, 64), (64, 64)),
    "gelu": lambda: _on(lambda x: F.gelu(x * 2), (64, 64)),
    "swiglu": lambda: _on(lambda a, b: F.silu(a) * b, (64, 64), (64, 64)),
    "polynomial": lambda: _on(lambda x: ((x - 3) * x + 3) * x - 1, (64, 64), shift=1),
    "matmul": lambda: _on(lambda a, b: a @ b + 1, (48, 256), (256, 48)),
    "softmax": lambda: _on(lambda x: (x * 3).softmax(-1), (32, 200)),
    "logsumexp": lambda: _on(lambda x: x.logsumexp(-1), (64, 500), scale=5),
    "cross_entropy": lambda: _on(lambda x: F.cross_entropy(x, _labels(x)), (64, 100)),
    "mean_squared_error": lambda: _on(F.mse_loss, (32, 32), (32, 32)),
    "long_sum": lambda: _on(lambda x: x.sum(-1), (4, 50_000), scale=0.1),
    "cumulative_sum": lambda: _on(lambda x: x.cumsum(-1), (8, 500)),
    "variance": lambda: _on(lambda x: x.var(-1), (32, 300), shift=3),
    "distances": lambda: _on(lambda a, b: (a[:, None] - b).square().sum(-1).sqrt(), (32, 16), (32, 16)),
    "cosine_similarity": lambda: _on(F.cosine_similarity, (64, 128), (64, 128)),
    "layer_norm": lambda: _on(nn.LayerNorm(256), (32, 256), shift=2),
    "rms_norm": lambda: _on(nn.RMSNorm(256, 1e-5), (32, 256)),
    "group_norm": lambda: _on(nn.GroupNorm(4, 16), (4, 16, 8, 8)),
    "batch_norm": lambda: _on(nn.BatchNorm1d(32), (64, 32), scale=2, shift=1),
    "relu_network": lambda: _on(_mlp(3, nn.ReLU), (32, 64)),
    "deep_tanh_network": lambda: _on(_mlp(8, nn.Tanh), (32, 64)),
    "convolutions": lambda: _on(_convolutions(), (4, 3, 16, 16)),
    "interpolation": lambda: _on(lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"), (2, 3, 12, 12)),
    "attention": lambda: _on(lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v, *[(2, 24, 16)] * 3),
    "transformer_layer": lambda: _on(nn.TransformerEncoderLayer(32, 4, 64, 0.0, "gelu"), (12, 2, 32)),
    "rotary_embedding": lambda: _on(_rotary, (64, 64)),
    "embedding": lambda: _on(lambda table: table[torch.arange(600) * 7 % 20].tanh(), (20, 32)),
    "recurrence": lambda: _on(_recurrence, (10, 8, 32), (32, 32)),
    "top_k_experts": lambda: _on(_experts, (128, 32), (32, 8), (8, 16)),
    "fake_quantisation": lambda: _on(_fake_quantised, (64, 256)),
    "adams_first_update": lambda: _on(_adam, (64, 64), (64, 32), (32, 64)),
}


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.drop = nn.Dropout(0.1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.before_attention(x)).unflatten(-1, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.drop(self.project(attended.transpose(1, 2).flatten(2)))
        return x + self.drop(self.down(F.gelu(self.up(self.before_mlp(x)))))


class Gpt(nn.Module):
    def __init__(self, vocabulary: int = 96, width: int = 32, length: int = 16) -> None:
        super().__init__()
        self.tokens, self.places = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, vocabulary)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.tokens(text[:, :-1]) + self.places.weight
        return F.cross_entropy(self.head(self.norm(self.blocks(x))).flatten(0, 1), text[:, 1:].flatten())


def train_gpt(run: Any, steps: int = 20) -> None:
    """A scenario's body. Each call observes the model, with the gradients of the step before."""
    model = Gpt()
    optimizer, compiled = torch.optim.AdamW(model.parameters(), lr=1e-3), run.compile(model)
    for _ in range(steps):
        with torch.autocast("cpu", torch.bfloat16):
            loss = compiled(torch.randint(96, (8, 17)))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    run.observe(model=model, optimizer=optimizer)
