"""Steps that are written as source with holes, and what fills each hole."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import torch

from compile_suite.hunting.generating.builder import Builder
from compile_suite.hunting.programs import PLAIN, Move

SCALARS = (2, 3, -1, -2, 0, 1, 5, 0.5, 2.5, -1.5, 0.0, 1.0, 2.0, True)
_TRIES = 4
_IDENTITY = re.compile(r"\$\w+ ([*/] (1|1\.0|True)|[-+] (0|0\.0))|((1|1\.0|True) \*|(0|0\.0) \+) \$\w+")


class Form(NamedTuple):
    label: str
    code: str
    plainer: tuple[Form, ...] = ()
    assigns: bool = True


def forms(table: dict[str, str], plainer: Sequence[Form], assigns: bool = True) -> list[Form]:
    """A bar with a space on each side would be an operator, so two bars separate the spellings of one label."""
    return [
        Form(label, code.strip(), () if label in PLAIN else (*plainer,), assigns)
        for label, spellings in table.items()
        for code in spellings.split("||")
    ]


class Holes(dict[str, str]):
    """``x`` is the subject of the step. Each other hole is filled by the method of its name, when it is first met."""

    def __init__(self, builder: Builder, subject: str, **filled: str) -> None:
        super().__init__(x=f"${subject}", **filled)
        self._builder, self._rng, self._subject = builder, builder.rng, subject
        self._tensor = builder.value(subject)
        self._dim = self._rng.randrange(max(self._tensor.ndim, 1))
        self._lengths = [(*shape, 1)[self._dim] for shape in builder.shapes(subject)]

    def __missing__(self, hole: str) -> str:
        self[hole] = str(getattr(self, f"_{hole}")())
        return self[hole]

    def move(self, form: Form) -> Move:
        code = form.code.format_map(self)
        imports = (*(module for module in ("collections", "contextlib", "functools", "math") if f"{module}." in code),)
        label = "identity" if _IDENTITY.fullmatch(code) else form.label
        return Move("", code, label, form.assigns, imports=imports, plainer=(*map(self.move, form.plainer),))

    def _y(self) -> str:
        return "$" + self._builder.like(self._subject)

    def _z(self) -> str:
        """Like ``y``, in any dtype."""
        return "$" + self._builder.like(self._subject, self._builder.dtype(evenly=True))

    def _point(self) -> str:
        """A tensor with no dimension, which promotes by other rules."""
        return "$" + self._builder.tensor([()] * len(self._lengths), self._builder.dtype(evenly=True))

    def _mask(self) -> str:
        return "$" + self._builder.tensor(self._builder.shapes(self._subject), torch.bool)

    def _k(self) -> str:
        whole = not self._tensor.is_floating_point() and self._builder.chance(0.7)
        return self._builder.scalar([it for it in SCALARS if not whole or type(it) is int])

    def _n(self) -> str:
        return self._builder.scalar([1, 2, 3, -1, -2, 0])

    def _d(self) -> int:
        return self._dim - self._tensor.ndim * self._builder.chance(0.3)

    def _e(self) -> int:
        """Another dimension."""
        return self._rng.choice([it for it in range(self._tensor.ndim) if it != self._dim] or [0])

    def _i(self) -> str:
        length = min(self._lengths)
        return self._builder.scalar(range(-length, length) or [0])

    def _before(self) -> str:
        """The start of an index that leaves the dimensions before ``d`` whole."""
        return ":, " * self._dim

    def _span(self) -> str:
        start = self._rng.choice(["", "", 1, 1, 2, -2, -3, None])
        start = self["n"] if start is None else start
        stop = self._rng.choice(["", "", "", -1, 2, 3, 100])
        return f"{start}:{stop}{self._rng.choice(['', '', ':2', ':3'])}"

    def _order(self) -> str:
        return str(self._rng.sample(range(self._tensor.ndim), self._tensor.ndim))

    def _index(self) -> str:
        """Some places along ``d``, each once."""
        count = self._rng.randint(1, min(3, *self._lengths) or 1)
        places = [self._rng.sample(range(length or 1), count) for length in self._lengths]
        self["count"] = str(count)
        return "$" + self._builder.given(lambda call: torch.tensor(places[call]))

    def _rows(self) -> str:
        """What ``index`` selects has this shape. It must come after that hole."""
        count, dim = int(self["count"]), self._dim
        shapes = [(*it[:dim], count, *it[dim + 1 :]) for it in self._builder.shapes(self._subject)]
        return "$" + self._builder.tensor(shapes, self._tensor.dtype)

    def _shuffle(self) -> str:
        """An index of the subject's shape, which is a permutation along ``d``."""
        shapes, generator = (
            self._builder.shapes(self._subject),
            torch.Generator().manual_seed(self._rng.getrandbits(32)),
        )
        return "$" + self._builder.given(lambda call: torch.rand(shapes[call], generator=generator).argsort(self._dim))

    def _dtype(self) -> torch.dtype:
        return self._builder.dtype(evenly=True)

    def _bits(self) -> torch.dtype:
        """Another dtype, most often of the same width."""
        others = [torch.float32, torch.int32, torch.int64, torch.float64, torch.int16, torch.uint8, torch.int8]
        others = [dtype for dtype in others if dtype != self._tensor.dtype]
        return self._rng.choices(others, [5 if it.itemsize == self._tensor.itemsize else 1 for it in others])[0]


def apply(builder: Builder, form: Form, subject: str, **filled: str) -> str | None:
    """The name of the step, if some filling of its holes is kept."""
    attempts = (builder.attempt(Holes(builder, subject, **filled).move(form)) for _ in range(_TRIES))
    return next(filter(None, attempts), None)


def apply_any(builder: Builder, choices: Sequence[Form], subject: str) -> str | None:
    attempts = (builder.attempt(Holes(builder, subject).move(builder.rng.choice(choices))) for _ in range(2 * _TRIES))
    return next(filter(None, attempts), None)
