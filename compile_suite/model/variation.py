"""Other ways to use a program. docs/reference/variations.md defines each."""

from __future__ import annotations

from collections.abc import Sequence

from compile_suite.model.errors import Refusal, unknown
from compile_suite.model.mode import Mode
from compile_suite.model.options import split_list

PLAIN = ""
VARIATIONS = ("dynamic", "fullgraph", "inference", "backward", "warm")
CHANGING_EAGER = ("inference", "backward")  # so a program may turn out not to allow them


def check_variation(name: str) -> str:
    if name not in VARIATIONS:
        raise Refusal(unknown("variation", name, VARIATIONS))
    return name


def parse_variations(text: str | None, modes: tuple[Mode, ...]) -> tuple[str, ...]:
    if text is None:
        return ()
    if not any(mode.compiles for mode in modes):
        raise Refusal("a variation needs a mode that compiles, such as aot")
    return tuple(sorted(map(check_variation, split_list(text, "variation")), key=variation_order))


def variation_order(name: str) -> tuple[int, str]:
    known = (PLAIN, *VARIATIONS)
    return (known.index(name) if name in known else len(known), name)


def columns(modes: Sequence[Mode], variations: tuple[str, ...]) -> list[tuple[str, Mode]]:
    """Each mode as it is, and then each variation of those that compile."""
    return [(variation, mode) for variation in (PLAIN, *variations) for mode in modes if mode.compiles or not variation]


def column_name(mode: str, variation: str) -> str:
    return f"{mode}+{variation}" if variation else mode


def cell_id(device: str, mode: str, variation: str) -> str:
    """The end of a cell's id in pytest."""
    return "-".join(filter(None, [device, mode, variation]))
