"""The temporary disk that ``check`` takes under Inductor, as a multiple of the weights."""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

from measure import measure, sampled, size_of

_DISTILGPT2 = """
import torch
from transformers import AutoModelForCausalLM

def build():
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval().requires_grad_({learns})
    return model, [(torch.randint(50_000, (1, 8)),) for _ in range({calls})]
"""
_LAYERS = """
import torch

def build():
    layers = [module for _ in range(12) for module in (torch.nn.Linear(1024, 1024), torch.nn.LayerNorm(1024))]
    return torch.nn.Sequential(*layers).requires_grad_({learns}), [(torch.randn(8, 1024),) for _ in range({calls})]
"""
_WEIGH = "import model; print(sum(it.nbytes for it in model.build()[0].parameters()))"
CASES = {
    "layers": [(_LAYERS, False, 50), (_LAYERS, True, 1), (_LAYERS, True, 4)],
    "distilgpt2": [(_DISTILGPT2, False, 1), (_DISTILGPT2, False, 10), (_DISTILGPT2, True, 1)],
}


def report(name: str, source: str, learns: bool, calls: int, folder: Path) -> None:
    (folder / "model.py").write_text(source.format(learns=learns, calls=calls))
    weights = int(measure([sys.executable, "-B", "-c", _WEIGH], folder).output.split()[-1])
    (scratch := folder / "tmp").mkdir(exist_ok=True)
    check = [sys.executable, "-m", "compile_suite", "check", "model.py:build", "--mode=inductor"]
    with sampled(lambda: size_of(scratch), 0.2) as sizes:
        seconds = measure(check, folder, TMPDIR=str(scratch), PYTHONDONTWRITEBYTECODE="1").seconds
    print(
        f"{name}, {weights / 1e6:.0f} MB, {'with' if learns else 'without'} gradients, {calls} given: "
        f"{max(sizes) / 1e6:.0f} MB, or {max(sizes) / weights:.2f} times the weights, in {seconds:.0f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", choices=CASES, action="append")
    with tempfile.TemporaryDirectory() as folder:
        for name in parser.parse_args().model or CASES:
            for case in CASES[name]:
                report(name, *case, Path(folder))


if __name__ == "__main__":
    main()
