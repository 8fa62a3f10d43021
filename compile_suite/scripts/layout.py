"""Lines of Python source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator


def indented(lines: Iterable[str], depth: int = 1) -> list[str]:
    return ["    " * depth + line if line else line for line in lines]


def within(statements: Iterable[tuple[tuple[str, ...], str]]) -> Iterator[str]:
    """Statements under their context managers. Neighbours share a block."""
    entered: tuple[str, ...] = ()
    for blocks, text in statements:
        for depth, block in enumerate(blocks):
            if blocks[: depth + 1] != entered[: depth + 1]:
                yield from indented([f"with {block}:"], depth)
        yield from indented(text.split("\n"), len(blocks))
        entered = blocks
