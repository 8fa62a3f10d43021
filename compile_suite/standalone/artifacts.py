"""A ``.pt2`` file of the user's. Calls reach only some of its weights, so all are also compared directly."""

from __future__ import annotations

import mmap
import zipfile
from collections.abc import Iterator
from typing import Any

import torch


class StaleFile(Exception):
    pass


def load_artifact(file: str, is_package: bool, model: torch.nn.Module) -> Any:
    weights = {name: it for name, it in model.state_dict().items() if type(it) is torch.Tensor and it.numel()}
    runner: Any
    if is_package:
        runner = torch._inductor.aoti_load_package(file)
        stale = [*_absent_from(file, {name: weights[name] for name in runner.get_constant_fqns() if name in weights})]
    else:
        runner = torch.export.load(file).module()
        stored = runner.state_dict()
        stale = [name for name, it in weights.items() if name in stored and _bytes(it) != _bytes(stored[name])]
    if stale:
        raise StaleFile(
            f"the file has another {stale[0]} than the model" + f", and {len(stale) - 1} more" * bool(stale[1:])
        )
    return runner


def _bytes(tensor: torch.Tensor) -> bytes:
    return tensor.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def _absent_from(package: str, weights: dict[str, torch.Tensor]) -> Iterator[str]:
    """A package does not hand its constants out. But it holds their memory as it was, and in order."""
    with zipfile.ZipFile(package) as archive, open(package, "rb") as stream:
        if any(it.compress_type != zipfile.ZIP_STORED for it in archive.infolist() if it.filename.endswith(".so")):
            return
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            end = 0
            for name, weight in weights.items():
                channels_last = (0, *range(2, weight.ndim), 1) if weight.ndim > 3 else range(weight.ndim)
                orders = dict.fromkeys([weight.dim_order(), (*range(weight.ndim),), (*channels_last,)])
                places = (contents.find(_bytes(weight.permute(it)), start) for start in (end, 0) for it in orders)
                if (place := next((it for it in places if it >= 0), None)) is None:
                    yield name
                end = place or end
