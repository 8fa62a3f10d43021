"""Chooses few samples that between them do what many do.

A sample is described by its features: the class of each option's value, the rank and emptiness of each tensor, and
the ATen operators that eager runs for it. Samples are then taken greedily, each time the one whose new features weigh
most. An option counts for more on a tensor with two real dimensions, since on a scalar or an empty tensor a backend
can ignore it and still be right. It counts most where eager shows that the result depends on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import torch

from compile_suite.conformance.candidate import Candidate
from compile_suite.conformance.trial import Trial

Item = TypeVar("Item")
Features = dict[Hashable, int]  # each with its weight

DECISIVE = 8
_TELLING, _PLAIN = 3, 1
_LARGE = 20_000  # elements


def covering(items: Sequence[Item], features: Callable[[Item], Features], most: int) -> list[Item]:
    """Of equally good items, the earlier is taken."""
    left = {number: features(item) for number, item in enumerate(items)}
    chosen: list[int] = []
    while left and len(chosen) < most:
        best = max(left, key=lambda number: sum(left[number].values()))
        chosen.append(best)
        had = left.pop(best)
        left = {number: {it: weight for it, weight in rest.items() if it not in had} for number, rest in left.items()}
        left = {number: rest for number, rest in left.items() if rest}
    return [items[number] for number in chosen]


def substance(candidate: Candidate) -> int:
    """How many dimensions of more than one element its largest tensor has, up to 2. A factory has what it takes."""
    tensors = candidate.tensors
    if not all(it.numel() for it in tensors):
        return 0
    return min(2, max((sum(size > 1 for size in it.shape) for it in tensors), default=2))


def richness(candidate: Candidate) -> tuple[int, int]:
    """How much there is to get wrong in its strides."""
    elements = sum(it.numel() for it in candidate.tensors)
    return (substance(candidate), elements if elements <= _LARGE else 0)


def by_promise(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those first on which a fault shows best: with real dimensions of different sizes, and not slow for their size."""

    def order(candidate: Candidate) -> tuple[object, ...]:
        sizes = {size for it in candidate.tensors[:1] for size in it.shape if size > 1}
        return (sum(it.numel() for it in candidate.tensors) > _LARGE, -substance(candidate), -min(2, len(sizes)))

    return sorted(candidates, key=order)


def value_class(name: str, value: Any, rank: int) -> Hashable:
    if isinstance(value, torch.Tensor):
        return ("tensor", min(value.dim(), 1), value.dtype, value.layout)
    if isinstance(value, (list, tuple)):
        return (min(len(value), 2), frozenset(value_class("", it, rank) for it in value))
    if type(value) is int and ("dim" in name or name == "axis"):
        axis = value % max(rank, 1)
        return ("first" if axis == 0 else "last" if axis == rank - 1 else "middle", value < 0)
    if type(value) is int:
        return max(-1, min(value, 2))
    if type(value) is float:
        return str(value) if value in (0, 1) or not math.isfinite(value) else math.copysign(0.5, value)
    return value if isinstance(value, (bool, str, torch.dtype, torch.memory_format)) else type(value).__name__


def option_feature(candidate: Candidate, name: str) -> Hashable:
    rank = candidate.tensors[0].dim() if candidate.tensors else 0
    return (name, repr(value_class(name, candidate.options[name], rank)))


def given_features(candidate: Candidate) -> Features:
    """Those that can be told without running it."""
    tensors, level = candidate.tensors, substance(candidate)
    features: Features = {
        ("rank", tensors[0].dim() if tensors else None, level > 0): _PLAIN * 2,
        ("empty", any(not it.numel() for it in tensors)): _TELLING,
        ("contiguous", candidate.is_contiguous): _PLAIN,
        ("one shape", len({it.shape for it in tensors}) < 2, level > 0): _TELLING,
    }
    for name in candidate.options if level else ():
        features[option_feature(candidate, name)] = _PLAIN
        if level == 2:
            features["telling", option_feature(candidate, name)] = _TELLING
    return features


def tried_features(trial: Trial) -> Features:
    features = given_features(trial.candidate)
    if substance(trial.candidate):
        features |= dict.fromkeys(trial.operators, DECISIVE)
    return features
