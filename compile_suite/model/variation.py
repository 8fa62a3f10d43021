"""The table of variations: other ways to use a program. docs/reference/variations.md defines each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from compile_suite.model.errors import Refusal, unknown
from compile_suite.model.mode import Mode
from compile_suite.model.options import split_list


@dataclass(frozen=True)
class Variation:
    name: str
    keywords: tuple[str, ...] = ()  # those of torch.compile that it turns on
    without_gradients: str = ""  # the context manager of torch's that each call is made in
    every_backward: bool = False  # after each call, its outputs are differentiated in every way
    warm: bool = False  # another process has filled torch's caches

    def __bool__(self) -> bool:
        return bool(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def changes_eager(self) -> bool:
        """Then a program may turn out not to allow it."""
        return bool(self.without_gradients or self.every_backward)

    def in_mode(self, mode: Mode) -> Variation:
        """Eager is asked for no more than the mode owes."""
        if mode.compiler.owed.gradients or self.without_gradients:
            return self
        return replace(self, without_gradients="no_grad")


PLAIN = Variation("")
_TABLE = (
    Variation("dynamic", keywords=("dynamic",)),
    Variation("fullgraph", keywords=("fullgraph",)),
    Variation("inference", without_gradients="inference_mode"),
    Variation("backward", every_backward=True),
    Variation("warm", warm=True),
)
VARIATIONS = {variation.name: variation for variation in _TABLE}


def check_variation(name: str) -> str:
    if name not in VARIATIONS:
        raise Refusal(unknown("variation", name, VARIATIONS))
    return name


def variation_named(name: str) -> Variation:
    return VARIATIONS[check_variation(name)] if name else PLAIN


def parse_variations(text: str | None, modes: tuple[Mode, ...]) -> tuple[Variation, ...]:
    if text is None:
        return ()
    if not any(mode.compiles for mode in modes):
        raise Refusal("a variation needs a mode that compiles, such as aot")
    return tuple(map(variation_named, sorted(split_list(text, "variation"), key=variation_order)))


def variation_order(name: str) -> tuple[int, str]:
    known = (PLAIN.name, *VARIATIONS)
    return (known.index(name) if name in known else len(known), name)


def columns(modes: Sequence[Mode], variations: tuple[Variation, ...]) -> list[tuple[Variation, Mode]]:
    """Each mode as it is, and then each variation of those that compile."""
    return [(variation, mode) for variation in (PLAIN, *variations) for mode in modes if mode.compiles or not variation]


def column_name(mode: str, variation: Variation | str) -> str:
    return f"{mode}+{variation}" if variation else mode


def cell_id(device: str, mode: str, variation: Variation | str) -> str:
    """The end of a cell's id in pytest."""
    return "-".join(filter(None, [device, mode, str(variation)]))
