"""A small GPT's training, for benchmarks/script.py. FAULT plants a fault, as ``output:STEP`` or ``gradient:STEP``."""

from __future__ import annotations

import argparse
import hashlib
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--layers", type=int, default=4)
parser.add_argument("--batch", type=int, default=12)
parser.add_argument("--dropout", type=float, default=0.1)
parser.add_argument("--backend", default="inductor")
parser.add_argument("--bf16", action="store_true")
args = parser.parse_args()
VOCABULARY, CONTEXT, HEADS = 65, 64, 4


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.dropout = nn.Dropout(args.dropout)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = self.qkv(self.first(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        x = x + self.dropout(self.out(mixed))
        return x + self.dropout(self.mlp(self.second(x)))


class GPT(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, width), nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(args.layers)), nn.LayerNorm(width))
        self.head = nn.Linear(width, VOCABULARY, bias=False)

    def forward(self, tokens: torch.Tensor, targets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = self.head(self.blocks(self.tokens(tokens) + self.positions.weight))
        return logits, F.cross_entropy(logits.flatten(0, 1), targets.flatten())


class Nudge(torch.autograd.Function):
    """The identity, but one element of the gradient grows by 1% of the largest."""

    @staticmethod
    def forward(ctx: Any, weight: torch.Tensor) -> torch.Tensor:
        return weight.view_as(weight)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        return nudged(gradient)


def nudged(tensor: torch.Tensor) -> torch.Tensor:
    change = torch.zeros(tensor.numel())
    change[step * 7919 % len(change)] = 0.01 * tensor.detach().abs().max()
    return tensor + change.view(tensor.shape)


def faulty(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
    """The backend, but wrong in one step. Nothing in the graph or its inputs tells which."""
    compiled = torch._dynamo.lookup_backend(args.backend)(graph, examples)
    kind, _, at = os.environ["FAULT"].partition(":")

    def run(*inputs: Any) -> Any:
        if step != int(at):
            return compiled(*inputs)
        if kind == "output":
            logits, loss = compiled(*inputs)
            return nudged(logits), loss
        weights = [it for it in inputs if it.requires_grad]
        return compiled(*(Nudge.apply(it) if it is weights[step % len(weights)] else it for it in inputs))

    return run


torch.manual_seed(0)
data = (torch.arange(100_000) ** 2 // 7 + torch.randint(3, (100_000,))) % VOCABULARY
model = GPT(args.width)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
wrapped: nn.Module = model
if "RANK" in os.environ:  # under torchrun
    torch.distributed.init_process_group("gloo")
    torch.manual_seed(torch.distributed.get_rank())
    wrapped = nn.parallel.DistributedDataParallel(model)
compiled = torch.compile(wrapped, backend=faulty if os.environ.get("FAULT") else args.backend)
for step in range(1, args.steps + 1):  # noqa: B007  (the faults read it)
    starts = torch.randint(len(data) - CONTEXT - 1, (args.batch, 1)) + torch.arange(CONTEXT)
    with torch.autocast("cpu", enabled=args.bf16):
        _, loss = compiled(data[starts], data[starts + 1])
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
print(f"loss {loss.item():.4f}, weights {hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]}")
