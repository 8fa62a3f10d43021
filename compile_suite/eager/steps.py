"""What a float64 run learns where rounded numbers become an index or a Python integer."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from compile_suite.eager.marks import Mark, Marks
from compile_suite.eager.passive import arguments_of
from compile_suite.eager.tensors import storage_of

_CHOOSING = ("argmax", "argmin", "kthvalue", "max", "median", "min", "nanmedian", "sort", "topk")
_MOST_KEYS = 1 << 24


class Choice(NamedTuple):
    """What some indices chose among. The last two have the shape of the indices."""

    keys: torch.Tensor  # a row for each choice
    rows: torch.Tensor
    margins: torch.Tensor  # how far from the chosen key another may be, and still be a near tie


class Steps:
    def __init__(self) -> None:
        # For the repr of each whole number that left a tensor, what float64 gave instead. None if no rounded one did.
        self.flips: dict[str, set[int]] | None = None
        self.ties: dict[int, set[int]] = {}  # for each index that left a tensor, those in a near tie with it
        self.rankings: set[tuple[int, ...]] = set()  # the lists of such indices that chose among the same keys
        self.marks = Marks()
        self._choices: weakref.WeakKeyDictionary[Any, tuple[torch.dtype, Choice]] = weakref.WeakKeyDictionary()

    def note_escape(self, real: Any, wide: Any) -> None:
        """The program goes on with the real number, which may be the size of a real tensor."""
        self.flips = {} if self.flips is None else self.flips
        if isinstance(real, int) and real != wide:
            self.flips.setdefault(repr(real), set()).add(int(wide))

    def note_escaping_indices(self, indices: torch.Tensor) -> None:
        if (choice := self.choice_behind(indices)) and indices.numel() * choice.keys.shape[1] <= _MOST_KEYS:
            for index, row, margin in zip(*(part.flatten() for part in (indices, *choice[1:])), strict=True):
                near = (choice.keys[row] - choice.keys[row, int(index)]).abs() <= margin
                self.ties.setdefault(int(index), set()).update(map(int, near.nonzero()))
            if indices.dim() and indices.numel() and not choice.rows.diff().any():
                self.rankings.update((*map(int, row),) for row in indices.reshape(-1, indices.shape[-1]))

    def note_choice(self, func: Any, args: Any, kwargs: Any, keys: torch.Tensor, indices: torch.Tensor) -> None:
        """``keys`` is the shadow of the operator's first argument."""
        defaults = {argument.name: argument.default_value for argument in func._schema.arguments}
        dim: Any = (defaults | arguments_of(func, args, kwargs)).get("dim")
        real = args[0].to(keys)
        keys, real = (values.flatten() if dim is None else values.movedim(dim, -1) for values in (keys, real))
        errors = (keys - real).abs().nan_to_num(0, 0, 0).amax(-1).flatten()
        rows = torch.arange(len(errors), device=keys.device).view(*keys.shape[:-1], 1)
        if indices.numel() == len(errors):
            rows = rows.view(indices.shape)
        else:
            rows = rows.movedim(-1, dim).expand(indices.shape)
        keys = keys.reshape(len(errors), -1).clone()
        chosen = keys[rows, indices.to(keys.device)].abs().nan_to_num(0, 0, 0)
        self.marks.pass_on([indices], [indices], Mark.CHOSEN)
        self.keep(indices, Choice(keys, rows, 4 * errors[rows] + 2 * torch.finfo(args[0].dtype).eps * chosen))

    def keep(self, indices: torch.Tensor, choice: Choice) -> None:
        """Laid out like the storage, so that it holds for every view of the indices."""
        if (storage := storage_of(indices)) is not None:
            flat = [part.new_zeros(storage.nbytes() // indices.itemsize) for part in choice[1:]]
            for whole, part in zip(flat, choice[1:], strict=True):
                _like(indices, whole).copy_(part)
            self._choices[storage] = (indices.dtype, Choice(choice.keys, *flat))

    def forget(self, tensor: torch.Tensor) -> None:
        if (storage := storage_of(tensor)) is not None:
            self._choices.pop(storage, None)

    def choice_behind(self, indices: torch.Tensor) -> Choice | None:
        storage = storage_of(indices)
        dtype, found = self._choices.get(storage, (None, None)) if storage is not None else (None, None)
        if found is None or dtype != indices.dtype:
            return None
        return Choice(found.keys, _like(indices, found.rows), _like(indices, found.margins))


def chooses(name: str, keys: torch.Tensor, result: torch.Tensor) -> bool:
    """Whether the last result of this operator holds indices into its first argument."""
    plain = keys.layout == torch.strided and keys.is_floating_point() and 1 < keys.numel() <= _MOST_KEYS
    return name in _CHOOSING and plain and result.dtype == torch.int64


def _like(tensor: torch.Tensor, flat: torch.Tensor) -> torch.Tensor:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
