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
    forward_only: bool = False  # it is under --forward-only
    vary: str = ""  # the name that --vary has for it

    def __bool__(self) -> bool:
        return bool(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def is_added(self) -> bool:
        """Otherwise its cells are the usual ones, or stand in their place."""
        return bool(self.vary)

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
FORWARD = Variation("forward", without_gradients="no_grad", forward_only=True)
_TABLE = (
    Variation("dynamic", keywords=("dynamic",)),
    Variation("fullgraph", keywords=("fullgraph",)),
    Variation("inference", without_gradients="inference_mode"),
    Variation("backward", every_backward=True),
    Variation("warm", warm=True),
)
VARIATIONS = {variation.name: replace(variation, vary=variation.name) for variation in _TABLE}


def _forward_only(added: Variation) -> Variation:
    block = added.without_gradients or FORWARD.without_gradients
    return replace(added, name=f"{FORWARD}_{added}", without_gradients=block, forward_only=True)


_FORWARD_ONLY = [FORWARD, *(_forward_only(it) for it in VARIATIONS.values() if not it.every_backward)]
_NAMED = VARIATIONS | {variation.name: variation for variation in _FORWARD_ONLY}


def check_variation(name: str) -> str:
    if name not in _NAMED:
        raise Refusal(unknown("variation", name, _NAMED))
    return name


def variation_named(name: str) -> Variation:
    return _NAMED[check_variation(name)] if name else PLAIN


def is_added(name: str) -> bool:
    """For a name in a results file, which a later release may have written."""
    return name not in (PLAIN.name, FORWARD.name)


def parse_variations(text: str | None, modes: tuple[Mode, ...], forward_only: bool = False) -> tuple[Variation, ...]:
    """First that of the usual cells, and then those that are added."""
    names = [] if text is None else sorted(split_list(text, "variation"), key=variation_order)
    if names and not any(mode.compiles for mode in modes):
        raise Refusal("a variation needs a mode that compiles, such as aot")
    for name in names:
        if name not in VARIATIONS:
            raise Refusal(unknown("variation", name, VARIATIONS))
        if forward_only and VARIATIONS[name].every_backward:
            raise Refusal(f"the variation {name} needs the gradients that forward-only leaves out")
    added = [VARIATIONS[name] for name in names]
    return (FORWARD, *map(_forward_only, added)) if forward_only else (PLAIN, *added)


def variation_order(name: str) -> tuple[int, str]:
    known = (PLAIN.name, *_NAMED)
    return (known.index(name) if name in known else len(known), name)


def columns(modes: Sequence[Mode], variations: tuple[Variation, ...]) -> list[tuple[Variation, Mode]]:
    """Each mode as it is, and then each variation of those that compile."""
    return [(variation, mode) for variation in variations for mode in modes if mode.compiles or not variation.is_added]


def column_name(mode: str, variation: Variation | str) -> str:
    return f"{mode}+{variation}" if variation else mode


def cell_id(device: str, mode: str, variation: Variation | str) -> str:
    """The end of a cell's id in pytest."""
    return "-".join(filter(None, [device, mode, str(variation)]))
