"""Targets for ``check`` at real size, and the check by hand that they are measured against."""

from __future__ import annotations

import copy
import functools
import sys
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves

_WIDTH, _HEAD, _WORDS = 384, 64, 4096
_TEXT = "The quick brown fox jumps over the lazy dog, and runs into the forest to find some food before night falls."


class Layer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.RMSNorm(_WIDTH) for _ in range(2))
        self.attend, self.merge = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.widen, self.narrow = nn.Linear(_WIDTH, 6 * _WIDTH), nn.Linear(3 * _WIDTH, _WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        q, k, v = (it.unflatten(-1, (-1, _HEAD)).transpose(1, 2) for it in self.attend(self.norms[0](x)).chunk(3, -1))
        x = x + self.merge(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        gate, value = self.widen(self.norms[1](x)).chunk(2, -1)
        return x + self.narrow(functional.silu(gate) * value)


def _decoder(calls: int) -> tuple[nn.Module, list[dict[str, torch.Tensor]]]:
    layers = (nn.Embedding(_WORDS, _WIDTH), *(Layer() for _ in range(4)), nn.RMSNorm(_WIDTH))
    model = nn.Sequential(*layers, nn.Linear(_WIDTH, _WORDS, bias=False))
    return model, [{"input": torch.randint(_WORDS, (2, 32))} for _ in range(calls)]


def _pretrained(kind: str, name: str) -> tuple[nn.Module, list[dict[str, torch.Tensor]]]:
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(name)([_TEXT], return_tensors="pt")
    return getattr(transformers, kind).from_pretrained(name).eval(), [dict(tokens)]


decoder_2_calls, decoder_20_calls = (functools.partial(_decoder, calls) for calls in (2, 20))
minilm = functools.partial(_pretrained, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2")
gpt2 = functools.partial(_pretrained, "AutoModelForCausalLM", "openai-community/gpt2")


def by_hand(model: nn.Module, calls: list[dict[str, Any]]) -> None:
    """One process: eager and compiled, with outputs and gradients held close."""
    twin = copy.deepcopy(model)
    compiled = torch.compile(twin)
    for keywords in calls:
        results = [[it for it in tree_leaves(run(**keywords)) if torch.is_tensor(it)] for run in (model, compiled)]
        cotangents = [torch.randn_like(output) for output in results[0]]
        for outputs in results:
            torch.autograd.backward(outputs, cotangents)
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
        for first, second in zip(model.parameters(), twin.parameters(), strict=True):
            size = 1 if first.grad is None else max(1, float(first.grad.abs().max()))
            torch.testing.assert_close(first.grad, second.grad, rtol=1e-2, atol=1e-2 * size)


def packaged_by_hand(model: nn.Module, calls: list[dict[str, Any]]) -> None:
    """One process: export, package and load, with the outputs of the given calls held close."""
    with torch.no_grad():
        package = torch._inductor.aoti_compile_and_package(torch.export.export(model, (), calls[0]))
        loaded = torch._inductor.aoti_load_package(package)
        for keywords in calls:
            results = (tree_leaves(run(**keywords)) for run in (model, loaded))
            torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    (packaged_by_hand if sys.argv[2] == "aoti" else by_hand)(*globals()[sys.argv[1]]())
