"""Bugs in how Python's containers, numbers and contexts are traced, which a hunt found."""

from __future__ import annotations

import types
from collections import OrderedDict

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values


@scenario(export=False)
def new_attribute_comes_first_in_vars(run: Run) -> None:
    """An attribute that is added inside the region comes last in the object's dictionary."""

    class Record:
        new: int

        def __init__(self) -> None:
            self.old = 1

    @run.compile
    def note(values: torch.Tensor, record: Record) -> tuple[torch.Tensor, list[str]]:
        record.new = 0
        return values * 2, [*vars(record)]

    assert note(torch.ones(2, device=run.device), Record())[1] == ["old", "new"]


@scenario(export=False)
def number_of_attributes_is_unguarded(run: Run) -> None:
    """An object with more attributes than at the first call has a longer dictionary."""

    @run.compile
    def weigh(values: torch.Tensor, record: types.SimpleNamespace) -> torch.Tensor:
        return values * len(record.__dict__)

    ones = torch.ones(2, device=run.device)
    assert_values(weigh(ones, types.SimpleNamespace(a=1, b=2)), 2)
    assert_values(weigh(ones, types.SimpleNamespace(a=1, b=2, c=3)), 3)


@scenario(links=UPSTREAM + "93722", export=False)
def lists_that_become_one_are_unguarded(run: Run) -> None:
    """Two items that were separate lists at the first call may be one list at the second."""

    @run.compile
    def count(values: torch.Tensor, rows: list[list[int]]) -> torch.Tensor:
        rows[0].append(7)
        return values * len(rows[0] + rows[1])

    ones = torch.ones(2, device=run.device)
    assert_values(count(ones, [[1], [1]]), 3)
    assert_values(count(ones, [[1]] * 2), 4)


@scenario(export=False)
def oldest_key_of_ordered_dict_is_unguarded(run: Run) -> None:
    """The oldest item is removed, also when a later call has the keys in another order."""

    @run.compile
    def evict(values: torch.Tensor, cache: OrderedDict[str, int]) -> torch.Tensor:
        cache.popitem(last=False)
        return values * 2

    for keys in ("ab", "ba"):
        evict(torch.ones(2, device=run.device), cache := OrderedDict.fromkeys(keys, 1))
        assert [*cache] == [keys[1]]


@scenario
def negative_float_to_the_power_of_a_size_fails(run: Run) -> None:
    """A negative float can be raised to the power of a symbolic size."""

    @run.compile(dynamic=True)
    def scale(values: torch.Tensor, base: float) -> torch.Tensor:
        return values * base ** values.size(0)

    assert_values(scale(torch.ones(2, device=run.device), -2.5), 6.25)


@scenario(links=UPSTREAM + "197716")
def remainder_of_a_float_argument_fails(run: Run) -> None:
    """The remainder of a symbolic float can be added to a tensor."""

    @run.compile(dynamic=True)
    def shift(values: torch.Tensor, phase: float, period: int) -> torch.Tensor:
        return values + phase % period

    assert_values(shift(torch.ones(2, device=run.device), 7.5, 7), 1.5)


@scenario
def larger_integer_becomes_a_float(run: Run) -> None:
    """The larger of an integer and a smaller symbolic float is that integer."""

    @run.compile(dynamic=True)
    def band(table: torch.Tensor, least: float) -> torch.Tensor:
        return table.tril(max(1, least))  # type: ignore[arg-type]

    assert_values(band(torch.ones(1, 3, device=run.device), 0.5), [[1, 1, 0]])


@scenario(requires=["autocast", "bfloat16"], export=False)
def autocast_block_is_never_left(run: Run) -> None:
    """After an autocast block around ``take``, autocast is no longer nested, so its cache of casts is cleared."""

    @run.compile
    def pick(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
        with torch.autocast(table.device.type, dtype=torch.bfloat16):
            return torch.take(table, index)

    pick(torch.ones(3, 2, device=run.device), torch.tensor(0, device=run.device))
    torch.autocast_increment_nesting()
    assert torch.autocast_decrement_nesting() == 0
