"""A step that calls an operator of ``op_db``: on the values of the program, or on the shapes of its own sample."""

from __future__ import annotations

import math
from dataclasses import replace

import torch

from compile_suite.hunting.generating.builder import Builder
from compile_suite.hunting.generating.forms import SCALARS, Form, Holes, apply_any
from compile_suite.hunting.generating.stock import Given, Operator, Usage
from compile_suite.hunting.generating.tensor_forms import DOUBLED, INCREASED
from compile_suite.hunting.programs import Move
from compile_suite.shrinking.printing import literal

_TRIES = 6
# They keep shape and dtype, and give the operator something to be fused with.
_FEEDERS = [
    DOUBLED,
    Form("add", "{x} + {y}"),
    Form("flip", "{x}.flip({d})", (DOUBLED,)),
    Form("neg", "-{x}", (DOUBLED,)),
]


def call_operator(builder: Builder, operator: Operator, subject: str | None, in_place: bool = False) -> str | None:
    """The name of the step. If the subject does not suit the operator, it gets tensors of its own."""
    for attempt in range(2 * _TRIES):
        usage = builder.rng.choice(operator.usages)
        if subject and attempt < _TRIES and not operator.fussy:
            holes = _around(builder, operator, usage, subject)
        else:
            holes = _as_sampled(builder, operator, usage, faithful=operator.fussy or attempt >= 2 * _TRIES - 2)
        if name := builder.attempt(_move(builder, operator, usage, holes, in_place and operator.has_in_place)):
            builder.operators.add(operator.name)
            return name
    return None


def _move(builder: Builder, operator: Operator, usage: Usage, holes: list[str], in_place: bool) -> Move:
    move = Move(
        "", operator.call(usage.arguments, in_place).format(*holes), operator.name + "_" * in_place, not in_place
    )
    tensors = [hole[1:] for hole, slot in zip(holes, usage.slots, strict=True) if isinstance(slot, Given)]
    if not tensors:
        return move
    plainer = [INCREASED] if in_place else [DOUBLED, *[Form("add", "{x} + {y}")] * (len(tensors) > 1)]
    filled = Holes(builder, tensors[0], y=f"${tensors[:2][-1]}")
    functional = [replace(move, code=f"{filled['x']}.copy_({operator.call(usage.arguments).format(*holes)})")]
    functional = [replace(it, operator=operator.name) for it in functional if in_place]
    return replace(move, plainer=(*map(filled.move, plainer), *functional))


def _around(builder: Builder, operator: Operator, usage: Usage, subject: str) -> list[str]:
    """The subject takes the place of the first tensor, and those that had its shape get the subject's."""
    first = next((slot for slot in usage.slots if isinstance(slot, Given)), None)
    dtype, holes = builder.value(subject).dtype, []
    for slot in usage.slots:
        if not isinstance(slot, Given):
            holes.append(_number(builder, slot))
        elif slot is first:
            holes.append(f"${subject}")
        elif first and slot.follows and (operator.elementwise or slot.shape == first.shape):
            mixes = builder.chance(0.4 if operator.elementwise else 0.15)
            holes.append("$" + builder.like(subject, builder.dtype(evenly=True) if mixes else dtype))
        else:
            holes.append("$" + _sampled(builder, slot, dtype))
    return holes


def _as_sampled(builder: Builder, operator: Operator, usage: Usage, faithful: bool) -> list[str]:
    """Unless it is faithful to the sample, the tensors have other values and strides, and one size is changed."""
    dtype, holes = builder.dtype(operator.dtypes), []
    sizes = [size for slot in usage.slots if isinstance(slot, Given) for size in slot.shape]
    old = builder.rng.choice(sizes) if sizes and builder.chance(0.6) else None
    new = [shape[0] for shape in builder.grown((builder.rng.choice([1, 2, 3, 8, 9, 16, 17, 33]),))]
    for slot in usage.slots:
        if not isinstance(slot, Given):
            holes.append(str(literal(slot)) if faithful else _number(builder, slot))
        elif faithful or not slot.follows:
            holes.append("$" + _sampled(builder, slot, dtype, rounds=not operator.fussy))
        else:
            name = builder.tensor([(*(size if it == old else it for it in slot.shape),) for size in new], dtype)
            holes.append(f"${name}")
    return holes


def feed(builder: Builder, subject: str) -> str:
    return apply_any(builder, _FEEDERS, subject) or subject


def _sampled(builder: Builder, slot: Given, dtype: torch.dtype, rounds: bool = True) -> str:
    tensor = slot.tensor()
    tensor = tensor.round(decimals=2) if rounds and tensor.is_floating_point() else tensor
    tensor = (tensor if dtype.is_signed or tensor.is_complex() else tensor.abs()).to(dtype) if slot.follows else tensor
    learns = builder.manner.backward and slot.follows and tensor.is_floating_point() and builder.chance(0.8)
    return builder.given(lambda _: tensor.clone().requires_grad_(learns))


def _number(builder: Builder, sampled: float) -> str:
    """The sample's own, or one near it. A compiler that bakes in a number is caught when a later call has another."""
    if not math.isfinite(sampled) or builder.chance(0.5):
        return str(literal(sampled))
    if isinstance(sampled, int):
        return builder.scalar([sampled, sampled, sampled + 1, sampled - 1, 0, -1])
    others = [it for it in SCALARS if type(it) is not bool and it * sampled > 0]  # an epsilon must stay positive
    return builder.scalar([round(sampled, 6), round(sampled / 2, 6), *others])
