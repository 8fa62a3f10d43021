"""A generated program: a listing whose steps know their plainer forms. No torch."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from compile_suite.shrinking.listing import Listing, Step

BATCH = 10  # programs that one child generates

# What other steps are replaced by. One that is left in a finding says nothing about its cause.
PLAIN = frozenset({"add", "add_", "clone", "getitem", "mul", "read", "slice", "store", "sum"})


@dataclass(frozen=True)
class Move(Step):
    """``operator`` may name several things, with commas between them."""

    plainer: tuple[Move, ...] = field(default=(), compare=False)  # the plainest first

    def using(self, old: str, new: str) -> Move:
        return replace(self, code=super().using(old, new).code, plainer=(*(it.using(old, new) for it in self.plainer),))


@dataclass(frozen=True)
class Generated:
    index: int
    listing: Listing
    operators: frozenset[str]  # of op_db
    aten: frozenset[str]
    varies: bool  # whether later calls have other numbers or shapes

    @property
    def pairs(self) -> set[tuple[str, str]]:
        """Each operator with each one whose result it uses."""
        makers = {step.name: step.operator for step in self.listing.steps}
        return {(makers[it], step.operator) for step in self.listing.steps for it in step.uses if it in makers}


def labels_of(step: Step) -> frozenset[str]:
    blocks = (block.removeprefix("torch.").partition("(")[0] for block in step.blocks)
    return frozenset([*step.operator.split(", "), *blocks])


def specifics_of(listing: Listing) -> frozenset[str]:
    return frozenset(label for step in listing.steps for label in labels_of(step)) - PLAIN
