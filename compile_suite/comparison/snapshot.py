"""Copies everything that a caller can observe about some values."""

from __future__ import annotations

import collections
import warnings
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy
import torch

from compile_suite.comparison.contents import Contents, attributes_of, contents_of, is_immutable
from compile_suite.comparison.storage import NumberFile
from compile_suite.comparison.trace import Candidates, Node, Observation, Placement, Trace
from compile_suite.eager import tensors
from compile_suite.eager.draws import Draws
from compile_suite.eager.marks import Mark
from compile_suite.eager.steps import Steps
from compile_suite.model import Place
from compile_suite.model.comparison import Keeping
from compile_suite.model.point import Point
from compile_suite.standalone.run import Names

MAX_DEPTH = 100
_DENSE_LIMIT = 1 << 24
_BROADCAST_LIMIT = 1 << 28


class TooDeep(Exception):
    pass


class Sighting(NamedTuple):
    path: str
    role: str
    tensor: torch.Tensor


class _Owner(NamedTuple):
    place: Place
    stride: object
    start: int


@dataclass
class _Walk:
    observation: Observation
    # It holds each object, so that no id is reused. What is incidental must not be another part's first sighting.
    seen: dict[tuple[int, bool], tuple[str, Any]] = field(default_factory=dict)
    tensors: list[Sighting] = field(default_factory=list)
    later: list[tuple[str, Any, Node, int]] = field(default_factory=list)

    def place(self, path: str) -> Place:
        return Place.at(self.observation.point, path)


class Observer:
    """Builds the trace of one run."""

    def __init__(
        self,
        stem: Path,
        readable: Callable[[torch.Tensor], torch.Tensor] = lambda tensor: tensor,
        draws: Draws | None = None,
        steps: Steps | None = None,
        keeping: Keeping | None = None,
        reference: Trace | None = None,
        shelf: Path | None = None,
        keeps: Callable[[torch.Tensor], bool] = lambda _: True,
    ) -> None:
        self.trace = Trace()
        self._stem = stem
        self.file = NumberFile(stem, keeping or Keeping(), reference, shelf)
        self._readable, self._draws, self._steps, self._keeps = readable, draws, steps, keeps
        # Kept across observations, so that a result which reuses the memory of an earlier one shows.
        self._owners: weakref.WeakKeyDictionary[Any, _Owner] = weakref.WeakKeyDictionary()

    def observe(self, point: Point, state: Names, outputs: Names, gradients: Names | None = None) -> list[Sighting]:
        """Add an observation, and return the tensors in it."""
        walk = _Walk(Observation(point))
        with tensors.unobserved():
            for role, roots in (("state", state), ("output", outputs), ("gradient", gradients or {})):
                for path, value in roots.items():
                    self._visit(walk, path, value, Node(role, "", path), 0)
            for path, value, node, depth in walk.later:  # it grows meanwhile
                self._visit(walk, path, value, node, depth)
            if not gradients:  # those are on their way, and autograd has yet to give them memory of their own
                _note_overlaps(walk)
        walk.observation.drawn = bool(self._draws and self._draws.escaped)
        self.trace.observations.append(walk.observation)
        return walk.tensors

    def forget_storages(self) -> None:
        self._owners.clear()

    def finish(self) -> Trace:
        self.file.flush()
        if self._steps:
            self.trace.flips, self.trace.ties = self._steps.flips, self._steps.ties
            self.trace.rankings = self._steps.rankings
        self.trace.save(self._stem)
        return self.trace

    def _visit(self, walk: _Walk, path: str, value: Any, node: Node, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise TooDeep(f"{path[:60]}... is nested more than {MAX_DEPTH} levels deep, which is the limit")
        walk.observation.nodes[path] = node
        kind = tensors.type_of(value) if isinstance(value, torch.Tensor) else type(value)
        node.facts["type"] = kind.__name__
        if self._steps:
            node.marks = self._steps.marks.of(value) if isinstance(value, torch.Tensor) else self._steps.marks.anywhere
            node.marks |= Mark.NUMPY if isinstance(value, (numpy.ndarray, numpy.floating)) else Mark.NONE
        try:
            contents = self._describe(walk, path, value, node)
        except OSError:  # a full disk is not a property of the value
            raise
        except Exception as error:
            node.uncompared, contents = f"reading it raised {type(error).__name__}: {str(error)[:120]}", Contents()
            # Any object may lie about in a program's state, but numbers and results must be readable.
            numeric = isinstance(value, (torch.Tensor, numpy.ndarray))
            node.failed = isinstance(error, MemoryError) or (not node.incidental and (numeric or node.role == "output"))

        def inner(part_path: str, listed: bool) -> Node:
            is_gradient = isinstance(value, torch.Tensor) and part_path == f"{path}.grad"
            incidental = node.incidental or part_path in contents.incidental
            role, data = "gradient" if is_gradient else node.role, part_path in contents.data and not node.incidental
            return Node(role, path, node.root, incidental=incidental, listed=listed, data=data)

        for part_path, part in contents.parts:
            self._visit(walk, part_path, part, inner(part_path, node.listed), depth + 1)
        walk.later += [(part_path, part, inner(part_path, False), depth + 1) for part_path, part in contents.later]

    def _describe(self, walk: _Walk, path: str, value: Any, node: Node) -> Contents:
        if isinstance(value, (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)):
            return Contents()  # of a lazy module that has not run
        if isinstance(value, torch.Tensor):
            return self._tensor_and_attributes(walk, path, value, node)
        if isinstance(value, (float, numpy.floating)):
            if self.file.wants(place := walk.place(path), 8):
                node.numbers = self.file.add_float(float(value), place)
            return Contents()
        if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)):
            node.facts["type"] = type(value).__name__.removeprefix("Sym").lower()
            return Contents()
        if isinstance(value, numpy.ndarray):
            return Contents(parts=self._array(walk.place(path), value, node))
        if not is_immutable(value):
            first, _ = walk.seen.setdefault((id(value), node.incidental), (path, value))
            node.facts["identity"] = "a separate object" if first == path else f"the same object as {first}"
            if first != path:
                node.related = walk.place(first)
                return Contents()
        contents = contents_of(value, path)
        node.facts.update(contents.facts)
        node.whole = value if type(value) in (int, bool) else None
        node.uncompared = contents.uncompared if node.role == "output" or not callable(value) else ""
        return contents

    def _tensor_and_attributes(self, walk: _Walk, path: str, tensor: torch.Tensor, node: Node) -> Contents:
        found = Contents()
        first, _ = walk.seen.setdefault((id(tensor), node.incidental), (path, tensor))
        if first == path and tensors.has_values(tensor) and not (tensor.is_nested or tensors.is_awaitable(tensor)):
            inner, context = tensor.__tensor_flatten__() if hasattr(tensor, "__tensor_flatten__") else ((), None)
            found, is_placed = attributes_of(tensor, path, inner), tensors.is_distributed(tensor)
            found.later += [(f"{path}.__tensor_flatten__()[1]", context)] if inner and not is_placed else []
        try:
            found.parts = self._tensor(walk, path, tensor, node)
        except (RuntimeError, TypeError):
            # A wrapper subclass need not let itself be copied, as long as its attributes hold the numbers.
            wraps = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
            if not (wraps and any(isinstance(item, torch.Tensor) for item in vars(tensor).values())):
                raise
            found.incidental = set()
        return found

    def _array(self, place: Place, array: numpy.ndarray, node: Node) -> list[tuple[str, Any]]:
        node.facts.update(dtype=str(array.dtype), shape=list(array.shape))
        if array.dtype.kind not in "biufc":
            return [(f"{place.path}.tolist()", array.tolist())]
        native = array.dtype.newbyteorder("=")
        tensor = torch.from_numpy(
            array.astype({"g": "d", "G": "D"}.get(native.char, native))
        )  # torch has no long double
        base = array.base
        if isinstance(base, torch.Tensor) and base.numpy().__array_interface__ == array.__array_interface__:
            tensor = base
        self._store(place, tensor, node)
        return []

    def _tensor(self, walk: _Walk, path: str, tensor: torch.Tensor, node: Node) -> list[tuple[str, Any]]:
        walk.tensors.append(Sighting(path, node.role, tensor))
        facts, node.is_kept = node.facts, self._keeps(tensor)
        facts["dtype"] = str(tensor.dtype).removeprefix("torch.")
        if not tensor.is_nested:
            facts["shape"] = [size if isinstance(size, int) else None for size in tensor.shape]
        facts["device"] = str(tensor.device)
        facts["layout"] = str(tensor.layout).removeprefix("torch.")
        facts["requires_grad"] = tensor.requires_grad
        facts["attached"] = attached = tensors.is_attached(tensor)
        if tensors.is_distributed(tensor):
            facts["placement"] = tensors.placement_of(tensor)
        parts: list[tuple[str, Any]] = []
        if (not attached or tensor.retains_grad) and (node.role != "gradient" or tensor.requires_grad):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                if tensor.requires_grad or tensor.grad is not None:
                    parts.append((f"{path}.grad", tensor.grad))
        if tensor.is_nested:
            rows = tuple(self._readable(row).clone() for row in tensor.detach().unbind())
            return [*parts, (f"{path}.detach().unbind()", rows)]
        tensor = tensors.awaited(tensor)
        if hasattr(tensor, "__tensor_flatten__") and tensors.has_values(tensor):
            return parts + [(f"{path}.{name}", getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0]]
        if tensor.layout == torch.sparse_coo and tensors.has_values(tensor):
            facts["coalesced"] = tensor.is_coalesced()
        sharing = node.role != "gradient" and not node.incidental
        if sharing and (storage := tensors.storage_of(tensor)) is not None:
            self._note_sharing(storage, tensor, walk.place(path), node)
        if tensor.layout == torch.strided and all(isinstance(step, int) for step in tensor.stride()):
            facts["stride"] = _stride(tensor)
        if not tensors.has_values(tensor):
            node.uncompared = "a fake or meta tensor has no values"
        elif tensors.is_freed(tensor):
            node.uncompared = "its memory has been freed"
        elif tensor.layout in (torch.sparse_coo, *tensors.COMPRESSED_LAYOUTS) and tensor.numel() > _DENSE_LIMIT:
            parts += _nonzeros(self._readable(tensor).detach(), path)
        else:
            self._store(walk.place(path), tensor, node)
        return parts

    def _note_sharing(self, storage: torch.UntypedStorage, tensor: torch.Tensor, place: Place, node: Node) -> None:
        stride, start = (_stride(tensor), tensors.byte_span(tensor)[0]) if tensor.layout == torch.strided else (None, 0)
        owner = self._owners.setdefault(storage, _Owner(place, stride, start))
        node.facts["alias"] = "has its own storage"
        if owner.place != place:
            earlier = "" if owner.place.where == place.where else f" of {owner.place.where}"
            node.facts["alias"] = f"shares storage with {owner.place.path}{earlier}"
            node.related, node.placement = owner.place, Placement((owner.stride, stride), start - owner.start)

    def _store(self, place: Place, tensor: torch.Tensor, node: Node) -> None:
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():  # or a sparse one cannot be read
            self._store_values(place, tensor, node)

    def _store_values(self, place: Place, tensor: torch.Tensor, node: Node) -> None:
        node.drawn = bool(self._draws and self._draws.reach(tensor))
        if not self.file.wants(place, tensor.numel() * tensor.itemsize):
            return
        values = tensors.materialized(self._readable(tensor))
        if values.layout == torch.strided and values.numel() > _BROADCAST_LIMIT:  # copies of a row need no room
            values = values[tuple(slice(None if step else 1) for step in values.stride())]
        if values.layout != torch.strided:
            values = values.cpu().to_dense()  # on the CPU, duplicates are summed in a fixed order
        dtype = values.dtype
        if dtype != tensor.dtype and dtype.to_real() == torch.float64 and tensor.dtype.to_real() != torch.float64:
            dtype = torch.complex64 if dtype.is_complex else torch.float32  # enough for a float64 shadow
        node.numbers = self.file.add_tensor(values, dtype, place)
        if self._steps and (choice := self._steps.choice_behind(tensor)):
            node.candidates = Candidates(*(self.file.add_tensor(part, part.dtype, None) for part in choice))


def _stride(tensor: torch.Tensor) -> list[int]:
    """A stride along a dimension of one element means nothing."""
    return [
        step if size != 1 and tensor.numel() else 0 for step, size in zip(tensor.stride(), tensor.shape, strict=True)
    ]


def _note_overlaps(walk: _Walk) -> None:
    """Gradients may be slices of one buffer, as autograd sees fit. But a write to one must not change another."""
    nodes = walk.observation.nodes
    spans: dict[Any, list[tuple[tuple[int, int], str]]] = collections.defaultdict(list)
    for path, _, tensor in walk.tensors:
        if "stride" in nodes[path].facts and (storage := tensors.storage_of(tensor)) is not None:
            spans[storage].append((tensors.byte_span(tensor), path))
    for sharing in spans.values():
        still_open: list[tuple[int, str]] = []
        for (start, end), path in sorted(sharing):
            still_open = [(until, other) for until, other in still_open if until > start]
            for _, other in still_open:
                for one, two in ((path, other), (other, path)):
                    nodes[one].overlaps += [two] if nodes[one].role == "gradient" else []
            still_open.append((end, path))


def _nonzeros(tensor: torch.Tensor, path: str) -> list[tuple[str, Any]]:
    """The meaning of a sparse tensor that is too large to make dense."""
    summed = tensor.to_sparse_coo().coalesce()
    values = summed.values()
    kept = (values != 0).flatten(1).any(1) if values.dim() > 1 else values != 0
    stem = f"{path}.to_sparse_coo().coalesce()"
    return [(f"{stem}.indices()", summed.indices()[:, kept]), (f"{stem}.values()", values[kept])]
