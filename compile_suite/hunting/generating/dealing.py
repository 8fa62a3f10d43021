"""Steers a hunt toward what it has not reached, from the seed and the index alone."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import TypeVar

from compile_suite.hunting.generating.stock import Operator

Card = TypeVar("Card")


class Dealer:
    """Deals to the n-th program of a theme what the programs before it were not dealt.

    Each kind of choice is a deck, which is shuffled by the seed, dealt to its end, and only then shuffled again. That
    needs no word from earlier programs, so shards and reruns agree.
    """

    def __init__(self, seed: int, ordinal: int, stock: Sequence[Operator]) -> None:
        self._seed, self._ordinal, self._stock = seed, ordinal, stock

    def hand(
        self, deck: str, cards: Sequence[Card], size: int, ordered: Callable[[list[Card]], list[Card]] = list
    ) -> list[Card]:
        places = (divmod(self._ordinal * size + number, len(cards)) for number in range(size))
        shuffled = (
            (random.Random(f"{self._seed} {deck} {lap}").sample(cards, len(cards)), place) for lap, place in places
        )
        return [ordered(lap)[place] for lap, place in shuffled]

    def operators(self, deck: str, size: int, wanted: Callable[[Operator], bool] = bool) -> list[Operator]:
        return self.hand(deck, [*filter(wanted, self._stock)], size, _new_lowerings_first)


def _new_lowerings_first(operators: list[Operator]) -> list[Operator]:
    """Then come other ways to the same lowerings, and last the operators that Inductor leaves to eager's kernels."""
    reached: set[str] = set()

    def rank(operator: Operator) -> int:
        is_new = not operator.lowerings <= reached
        reached.update(operator.lowerings)
        return 2 if operator.fussy or not operator.lowerings else 0 if is_new else 1

    return sorted(operators, key=rank)
