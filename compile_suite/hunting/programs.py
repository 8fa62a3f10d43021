"""A generated program: a listing whose steps know their plainer forms. No torch."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from compile_suite.shrinking.listing import Listing, Step

BATCH = 5  # programs that follow each other share a theme and a way of being called, so they can share a graph

# What other steps are replaced by. One that is left in a finding says nothing about its cause.
PLAIN = frozenset({"add", "add_", "clone", "getitem", "mul", "read", "slice", "store", "sum"})

_NAME = re.compile(r"\b[xv]\d+")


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
    member: Listing  # the same, under names that no other program of its batch has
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


def as_member(text: str, index: int) -> str:
    return _NAME.sub(rf"p{index}_\g<0>", text)


def index_in(member_name: str) -> int:
    return int(member_name[1:].partition("_")[0])


def member_of(listing: Listing, index: int) -> Listing:
    def renamed(step: Step) -> Step:
        plainer = (*map(renamed, getattr(step, "plainer", ())),)
        changes = {"name": as_member(step.name, index), "code": as_member(step.code, index), "plainer": plainer}
        return replace(step, **changes)  # type: ignore[arg-type]

    outputs = (as_member(name, index) for name in listing.outputs)
    return replace(listing, steps=(*map(renamed, listing.steps),), outputs=(*outputs,))


def joined(programs: Sequence[Generated]) -> Listing:
    """One function that does what each of them does."""
    if len(programs) == 1:
        return programs[0].listing
    members = [program.member for program in programs]
    calls = [
        replace(alike[0], files=(*(file for call in alike for file in call.files),))
        for alike in zip(*(member.calls for member in members), strict=True)
    ]
    steps = (step for member in members for step in member.steps)
    outputs = (name for member in members for name in member.outputs)
    return replace(members[0], steps=(*steps,), outputs=(*outputs,), calls=(*calls,))
