"""Grows a program a step at a time, and keeps a step only if eager finds all calls defined."""

from __future__ import annotations

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from compile_suite.eager.tensors import can_backpropagate
from compile_suite.hunting.generating.defined import Defined, Undefined
from compile_suite.hunting.generating.inputs import Shape, numbers, some_dtype, some_layout, some_shape
from compile_suite.hunting.generating.stock import DTYPES
from compile_suite.hunting.programs import Move
from compile_suite.shrinking import values
from compile_suite.shrinking.listing import Listing, Sizes, within
from compile_suite.shrinking.running import set_up
from compile_suite.shrinking.values import Values

_MOST_ELEMENTS = 3000
_NEEDLESS_BRACKETS = re.compile(r"([(\[=:,] ?)\((-[\d.]+)\)(?=[)\]:,]|$)")
_FLAVOURS = {"plain": 10, "halves": 3, "special": 3, "unit": 3}


@dataclass(frozen=True)
class Manner:
    """How a program is called. Every call has other values."""

    calls: int = 2
    backward: bool = False
    other_scalars: bool = False
    other_shapes: bool = False
    sizes: Sizes = Sizes.STATIC


def run_defined(listing: Listing, inputs: Values) -> tuple[Values, set[str]]:
    """Its values by name, and its ATen operators. Raises ``Undefined``, or what eager raises."""
    code = "\n".join(within((step.blocks, step.text) for step in listing.steps))
    names, leaves = _ready(listing, inputs)
    with Defined(leaves) as watch:
        exec(code, names)
    # AOTAutograd traces a backward whether or not one follows. Under a mode, autograd misses some writes.
    if any(leaf.requires_grad for leaf in leaves):
        names, leaves = _ready(listing, inputs)
        exec(code, names)
        _differentiate(values.tensors_in([names.get(name) for name in (*inputs, *listing.names)]), leaves)
    return {name: names[name] for name in (*inputs, *listing.names) if name in names}, watch.seen


def _ready(listing: Listing, inputs: Values) -> tuple[Values, list[torch.Tensor]]:
    """The globals for one run, and the tensors that it is given."""
    given = values.made(values.Copier()(inputs))
    held = [it for module in given.values() if isinstance(module, torch.nn.Module) for it in module.parameters()]
    return set_up(listing) | given, [*values.tensors_in(given), *held]


def _differentiate(tensors: list[torch.Tensor], inputs: list[torch.Tensor]) -> None:
    """What a NaN does to a gradient depends on the formula, and torch promises none."""
    attached = [tensor for tensor in tensors if tensor.grad_fn]  # it raises for a view that a write has made invalid
    if ends := [tensor for tensor in attached if can_backpropagate(tensor)]:
        torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])
    if not all(it.isfinite().all() for it in (*ends, *(leaf.grad for leaf in inputs if leaf.grad is not None))):
        raise Undefined("it differentiates where the numbers are not finite")


class Builder:
    """Inputs are named x1, x2 and so on, and results v1, v2. In the code of a step, a name has a ``$`` before it."""

    def __init__(self, rng: random.Random, manner: Manner) -> None:
        self.rng, self.manner = rng, manner
        self.blocks: tuple[str, ...] = ()  # around the steps that follow
        self.listing = Listing((), (), backward=manner.backward, sizes=manner.sizes)
        self.inputs: list[Values] = [{} for _ in range(manner.calls)]  # one that no step uses is left out in the end
        self.values: list[Values] = [{} for _ in range(manner.calls)]  # of each call, after the last step
        self.operators: set[str] = set()
        self.aten: set[str] = set()

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def given(self, make: Callable[[int], Any]) -> str:
        """A new input, from what makes it for each call."""
        name = f"x{len(self.inputs[0]) + 1}"
        for call, value in enumerate([make(call) for call in range(self.manner.calls)]):
            self.inputs[call][name] = value
            self.values[call][name] = values.made({name: value})[name]
        return name

    def tensor(self, shapes: Sequence[Shape] | None = None, dtype: torch.dtype | None = None, flavour: str = "") -> str:
        """A new input. ``shapes`` has one for each call."""
        chosen = shapes or self.grown(some_shape(self.rng))
        kind = dtype or self.dtype()
        flavours = {it: weight for it, weight in _FLAVOURS.items() if not (self.manner.backward and it == "special")}
        flavour = flavour or self.rng.choices([*flavours], [*flavours.values()])[0]
        arranged = some_layout(self.rng)
        learns = self.manner.backward and (kind.is_floating_point or kind.is_complex) and self.chance(0.8)
        return self.given(
            lambda call: arranged(numbers(self.rng, chosen[call], kind, flavour)).detach().requires_grad_(learns)
        )

    def dtype(self, among: Sequence[torch.dtype] = DTYPES, evenly: bool = False) -> torch.dtype:
        floats = [dtype for dtype in among if dtype.is_floating_point]
        return some_dtype(self.rng, floats if floats and self.manner.backward and self.chance(0.9) else among, evenly)

    def grown(self, shape: Shape) -> list[Shape]:
        """The shape for each call. Where shapes vary, all dimensions of one size vary together."""
        size = self.rng.choice(shape) if shape and self.manner.other_shapes else None
        growth = [0, *self.rng.sample([1, 2, 3, 4, 8], 2)]
        return [(*(it + more * (it == size) for it in shape),) for more in growth[: self.manner.calls]]

    def scalar(self, choices: Sequence[Any]) -> str:
        """As source: a constant, or an input that changes from call to call."""
        if self.manner.other_scalars and self.chance(0.7):
            first = self.rng.choice(choices)
            alike = [it for it in choices if type(it) is type(first) or self.chance(0.1)]
            return "$" + self.given(lambda call: self.rng.choice(alike) if call else first)
        return f"({text})" if (text := repr(self.rng.choice(choices))).startswith("-") else text

    def value(self, name: str) -> Any:
        return self.values[0][name]

    def shapes(self, name: str) -> list[Shape]:
        return [(*call[name].shape,) for call in self.values]

    def tensors(self) -> list[str]:
        return [name for name, value in self.values[0].items() if isinstance(value, torch.Tensor)]

    def pick(self) -> str:
        """A tensor, more likely a late one."""
        names = self.tensors()
        return self.rng.choices(names, [2**index for index in range(len(names))])[0] if names else self.tensor()

    def like(self, name: str, dtype: torch.dtype | None = None) -> str:
        """A tensor that broadcasts to this one. It is often one that the program has already."""
        shapes, wanted = self.shapes(name), dtype or self.value(name).dtype
        alike = [it for it in self.tensors() if self.shapes(it) == shapes and self.value(it).dtype == wanted]
        if alike and self.chance(0.15 if alike == [name] else 0.5):
            return self.rng.choice(alike)
        if self.chance(0.25):
            start, flat = self.rng.randint(0, len(shapes[0])), self.rng.randint(0, 3)
            shapes = [(*(1 if at == flat else size for at, size in enumerate(it[start:])),) for it in shapes]
        return self.tensor(shapes, wanted)

    def attempt(self, move: Move) -> str | None:
        """The name of the step, if it is kept."""
        name = f"v{len(self.listing.steps) + 1}"
        listing = replace(self.listing, steps=(*self.listing.steps, replace(_named(move, name), blocks=self.blocks)))
        try:
            runs = [run_defined(listing, {it: inputs[it] for it in listing.inputs}) for inputs in self.inputs]
        except (Exception, Undefined):  # eager refuses the step, or the step has no one right answer
            return None
        if not all(_is_telling(results.get(name)) for results, _ in runs):
            return None
        self.listing, self.values = listing, [results for results, _ in runs]
        self.aten = runs[0][1]
        return name

    def finished(self) -> Listing:
        """It returns what no step uses, and a few values more, since a compiler treats outputs differently."""
        used = {name for step in self.listing.steps for name in step.uses}
        names = [step.name for step in self.listing.steps if step.assigns]
        names = [name for name in names if all(values.is_storable(call[name]) for call in self.values)]
        written = {step.uses[0] for step in self.listing.steps if not step.assigns and step.uses}
        chances = {name: 1 if name not in used else 0.7 if name in written else 0.2 for name in names}
        return replace(self.listing, outputs=(*(name for name in names if self.chance(chances[name])),))


def _named(move: Move, name: str) -> Move:
    """``@_`` begins the names that are local to a step."""
    code = _NEEDLESS_BRACKETS.sub(r"\1\2", move.code.replace("@_", f"{name}_"))
    plainer = (_named(it, name) for it in move.plainer)
    return replace(move, name=name, code=code, plainer=(*plainer,))


def _is_telling(result: Any) -> bool:
    """Nothing but NaN would hide what went before."""
    return not any(
        tensor.numel() > _MOST_ELEMENTS or (tensor.numel() > 1 and tensor.isnan().all())
        for tensor in values.tensors_in(result)
    )
