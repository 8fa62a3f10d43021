"""Checks the programs of a batch in one graph, and takes apart only the batches that need it. No torch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from compile_suite.hunting.programs import Generated, index_in, joined
from compile_suite.model import Outcome, Result
from compile_suite.model.comparison import MOST_DIFFERENCES
from compile_suite.shrinking.dependence import names_in
from compile_suite.shrinking.listing import FILE, Listing

_OF_A_NUMBER = {"aten::is_nonzero", "aten::item", "aten::to"}  # these run between graphs, as at a branch


class Screened(NamedTuple):
    """A failure belongs to one program, unless it needs several in one graph."""

    programs: Sequence[Generated]
    result: Result


def companies(programs: Sequence[Generated], trace: Callable[[Listing], Result]) -> list[Sequence[Generated]]:
    """The programs that can share a graph.

    Those with Python's constructs are first traced alone, at a fraction of a backend's cost. In company, one's graph
    break could leave the others to eager, and one's recompile could hide another's missing guard.
    """

    def is_sociable(listing: Listing) -> bool:
        if not any("\n" in step.code for step in listing.steps):
            return True
        result = trace(listing)
        return result.outcome is Outcome.PASS and not _spreads(listing, result)

    apart = [it for it in programs if len(programs) > 1 and not is_sociable(it.listing)]
    return [[it for it in programs if it not in apart], *([it] for it in apart)]


def screen(
    programs: Sequence[Generated], together: Callable[[Listing], Result], alone: Callable[[Listing], Result]
) -> list[Screened]:
    """Most of a small program's time goes to starting the compiler and building a kernel, and a batch pays that once.

    A program is called a failure only once it has failed alone. It is called a pass in company only if the run
    compiled it, and compared it to the end.
    """
    if len(programs) <= 1:
        return [Screened([it], alone(it.listing)) for it in programs]
    result = together(listing := joined(programs))
    is_telling = result.graphs and not _spreads(listing, result)
    if is_telling and result.outcome is Outcome.PASS:
        return [Screened(programs, result)]
    if suspects := _suspects(listing, result) if is_telling else set():
        cleared = replace(result, outcome=Outcome.PASS, message="", signature=None, call=0, differences=[], origin={})
        found = [Screened([it], alone(it.listing)) for it in programs if it.index in suspects]
        rest = [it for it in programs if it.index not in suspects]
        found += [Screened(rest, cleared)] * bool(rest)
    else:
        half = len(programs) // 2
        found = [*screen(programs[:half], together, alone), *screen(programs[half:], together, alone)]
    needs_company = result.outcome.fails and not any(it.result.outcome.fails for it in found)
    # Several programs take longer than one, which is no fault.
    return [Screened(programs, alone(listing))] if needs_company and result.outcome is not Outcome.TIMEOUT else found


def _suspects(listing: Listing, result: Result) -> set[int]:
    """The programs whose values differ. There are none if the differences might not be all that is wrong."""
    owners = [names_in(listing, difference) for difference in result.differences if difference.red]
    is_whole = all(owners) and len(owners) < MOST_DIFFERENCES
    return {index_in(name) for names in owners for name in names} if is_whole else set()


def _spreads(listing: Listing, result: Result) -> bool:
    """After a graph break in a loop or a try block, Dynamo leaves the whole function to eager."""
    steps = [listing.step_at(found.line) if found.file == FILE else None for found in result.breaks]
    return bool({*result.escaped_ops} - _OF_A_NUMBER) and any(not step or "\n" in step.code for step in steps)
