"""The inputs of a listing: copies that keep strides and shared storage, smaller ones, and their source."""

from __future__ import annotations

import collections
import copy
import math
import types
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from compile_suite.eager.tensors import byte_span, is_traced, materialized, storage_of, unobserved
from compile_suite.shrinking.prepared import Edit
from compile_suite.shrinking.printing import literal

Values = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """An input that each call gets anew from this source, such as a module or a list that the program changes."""

    source: str

    @property
    def draws(self) -> bool:
        return "torch.nn" in self.source

    def made(self) -> Any:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return eval(self.source, {"torch": torch, "collections": collections, "types": types})


def is_storable(value: object) -> bool:
    return all(
        not is_traced(leaf) if isinstance(leaf, torch.Tensor) else literal(leaf) is not None
        for leaf in tree_leaves(value)
    )


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def stored(files: Iterable[Path]) -> Values:
    return {name: value for file in files for name, value in torch.load(file, weights_only=False).items()}


def made(values: Values) -> Values:
    return {name: value.made() if isinstance(value, Recipe) else value for name, value in values.items()}


def load(files: Iterable[Path]) -> Values:
    return made(stored(files))


def _is_ordinary(tensor: torch.Tensor) -> bool:
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return plain and not (tensor.is_nested or tensor.is_quantized)


def _like(values: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    if type(original) is torch.nn.Parameter:
        return torch.nn.Parameter(values, original.requires_grad)
    values.requires_grad = original.requires_grad  # the method is refused inside a torch.func transform
    return values


class Copier:
    """Each storage is copied when it is first met, and tensors that shared it share the copy."""

    def __init__(self) -> None:
        self._storages: dict[torch.UntypedStorage, torch.UntypedStorage] = {}
        self._tensors: dict[tuple[Any, ...], tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, tuple):  # such as a Size, or what topk returns
            return tuple(map(self, value))
        with torch.inference_mode(False), unobserved():
            return tree_map_only(torch.Tensor, self._tensor, value)

    def _tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor._is_zerotensor():  # it has no storage
            return _like(materialized(tensor), tensor)
        if not _is_ordinary(tensor):
            return _like(copy.deepcopy(tensor.detach()), tensor)
        placement = (tensor.storage_offset(), tensor.shape, tensor.stride())
        if (key := (id(tensor), *placement)) not in self._tensors:
            if (storage := tensor.untyped_storage()) not in self._storages:
                self._storages[storage] = storage.clone()
            values = torch.empty(0, dtype=tensor.dtype, device=tensor.device).set_(self._storages[storage], *placement)
            values = values.conj().detach() if tensor.is_conj() else values
            self._tensors[key] = tensor, _like(values._neg_view().detach() if tensor.is_neg() else values, tensor)
        return self._tensors[key][1]


def edited(values: Values, edit: Edit) -> Values:
    def change(tensor: torch.Tensor) -> torch.Tensor:
        changed = tensor.detach()
        if edit.cut and _is_ordinary(tensor):
            for dimension in (index for index, size in enumerate(tensor.shape) if size == edit.cut.size):
                changed = changed.narrow(dimension, edit.cut.start, edit.cut.length).detach()
            if _fills_its_storage(tensor) and sum(storage_of(it) is storage_of(tensor) for it in tensors) == 1:
                changed = changed.clone()
        if edit.compact and _is_ordinary(tensor):
            changed = changed.clone(memory_format=torch.contiguous_format)
        if edit.rounds and _is_ordinary(tensor) and tensor.is_floating_point() and tensor.itemsize > 1:
            whole = changed.new_empty(0).set_(changed.untyped_storage())  # in place, so that views stay views
            whole.copy_(whole.double().round(decimals=1))
        return changed if edit.detach else _like(changed, tensor)

    tensors = [*{id(tensor): tensor for tensor in tensors_in(values)}.values()]
    changes = {id(tensor): change(tensor) for tensor in tensors}
    values = tree_map_only(torch.Tensor, lambda tensor: changes[id(tensor)], values)
    if cut := edit.cut:
        values = {name: cut.length if type(it) is int and it == cut.size else it for name, it in values.items()}
    return values


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    size = tensor.numel() * tensor.itemsize
    return not size or (byte_span(tensor) == (0, size) and size == tensor.untyped_storage().nbytes())


def is_compact(values: Values) -> bool:
    """Whether no tensor has strides of its own, or a storage that holds anything else."""
    tensors = [tensor for tensor in tensors_in(values) if _is_ordinary(tensor) and tensor.numel()]
    shares = len({tensor.untyped_storage() for tensor in tensors}) < len(tensors)
    return not shares and all(tensor.is_contiguous() and _fills_its_storage(tensor) for tensor in tensors)


def written(values: Values, most: float) -> list[str] | None:
    """The statements that make these values, if they are few and ordinary."""
    tensors = tensors_in(values)
    if not all(_is_ordinary(it) and not (it.is_conj() or it.is_neg()) for it in tensors):
        return None
    storages = {it.untyped_storage(): it for it in tensors}
    if sum(storage.nbytes() // it.itemsize for storage, it in storages.items()) > most:
        return None
    lines: list[str] = []
    bases: dict[torch.UntypedStorage, str] = {}
    known: dict[int, str] = {}

    def source(value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"({''.join(f'{source(item)}, ' for item in value)})"
        if isinstance(value, Recipe):
            lines.extend(["torch.manual_seed(0)"] * value.draws)
            return value.source
        if not isinstance(value, torch.Tensor):
            return str(literal(value))
        storage = value.untyped_storage()
        is_shared = sum(it.untyped_storage() is storage for it in tensors) > 1
        if is_compact({"": value}) and not is_shared:
            text = _tensor_source(value)
        else:
            if storage not in bases:
                bases[storage] = "storage" + f"_{len(bases)}" * bool(bases)
                lines.append(f"{bases[storage]} = {_tensor_source(value.new_empty(0).set_(storage))}")
            text = f"{bases[storage]}.as_strided({[*value.shape]}, {[*value.stride()]}, {value.storage_offset()})"
            text += ".detach()" * is_shared  # as a candidate has them; AOTAutograd treats views of one base otherwise
        if type(value) is torch.nn.Parameter:
            return f"torch.nn.Parameter({text}{', requires_grad=False' * (not value.requires_grad)})"
        return text + ".requires_grad_()" * value.requires_grad

    for name, value in values.items():
        text = known.get(id(value)) or source(value)
        lines.append(f"{name} = {text}")
        known |= {id(value): name} if isinstance(value, torch.Tensor) else {}
    return lines


def _tensor_source(tensor: torch.Tensor) -> str:
    def number(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(number, value))}]"
        if isinstance(value, float) and math.isfinite(value):
            shorter = (float(f"{value:.{digits}g}") for digits in range(1, 18))
            value = next(it for it in shorter if torch.tensor(it, dtype=tensor.dtype, device="cpu").item() == value)
        return str(literal(value))

    usual = tensor.numel() and tensor.dtype in (torch.get_default_dtype(), torch.int64, torch.bool)
    keywords = f", dtype={tensor.dtype}" * (not usual) + f", device={str(tensor.device)!r}" * (not tensor.is_cpu)
    if not tensor.numel():
        return f"torch.empty({[*tensor.shape]}{keywords})"
    return f"torch.tensor({number(tensor.tolist())}{keywords})"
