"""A small character model with the habits of real training. SUBJECT_BUG names a block to put a known bug in."""

import argparse
import contextlib
import math
import os
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=20)
parser.add_argument("--layers", type=int, default=2)
parser.add_argument("--dtype", default="float32")
parser.add_argument("--backend", default="inductor")
parser.add_argument("--log", default="train.log")
args = parser.parse_args()


@dataclass
class Config:
    vocabulary: int = 65
    context: int = 16
    width: int = 32
    heads: int = 2
    dropout: float = 0.1


class Block(nn.Module):
    def __init__(self, config, faulty):
        super().__init__()
        self.config, self.faulty = config, faulty
        self.norms = nn.ModuleList(nn.LayerNorm(config.width) for _ in range(2))
        self.qkv, self.out = nn.Linear(config.width, 3 * config.width), nn.Linear(config.width, config.width)
        self.up, self.down = nn.Linear(config.width, 4 * config.width), nn.Linear(4 * config.width, config.width)

    def forward(self, x):
        batch, length, width = x.shape
        q, k, v = self.qkv(self.norms[0](x)).view(batch, length, 3, self.config.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        update = F.dropout(self.down(F.gelu(self.up(self.norms[1](x)))), self.config.dropout, self.training)
        if self.faulty:  # tests/cases/bugs/eval_dropout_loses_input_mutation.py, which shows only in evaluation
            F.dropout(update, 0.1, self.training).mul_(2)
        return x + update


class GPT(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.ModuleList(Block(config, os.environ.get("SUBJECT_BUG") == str(n)) for n in range(args.layers))
        self.head = nn.Linear(config.width, config.vocabulary, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, tokens, targets=None):
        x = self.tokens(tokens) + self.positions(torch.arange(tokens.size(1)))
        for block in self.blocks:
            x = block(x)
        logits = self.head(x) / math.sqrt(x.size(-1))
        return logits, None if targets is None else F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def batch():
    starts = torch.randint(len(data) - config.context - 1, (4,))
    rows = torch.stack([data[start : start + config.context + 1] for start in starts])
    return rows[:, :-1].contiguous(), rows[:, 1:].contiguous()


@torch.no_grad()
def evaluate():
    model.eval()
    with precision:
        loss = sum(model(*batch())[1].item() for _ in range(2)) / 2
    model.train()
    return loss


torch.manual_seed(1337)
config = Config()
data = torch.randint(config.vocabulary, (10_000,))
precision = contextlib.nullcontext() if args.dtype == "float32" else torch.autocast("cpu", getattr(torch, args.dtype))
model = GPT(config)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
model = torch.compile(model, backend=args.backend)
with open(args.log, "a") as log:
    for step in range(1, args.steps + 1):
        with precision:
            _, loss = model(*batch())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0:
            print(f"step {step}: validation loss {evaluate():.3f}", file=log)
assert all(name.startswith("_orig_mod.") for name in model.state_dict())
torch.save(model.state_dict(), "checkpoint.pt")
