"""Bugs in views, writes through them and shared storage, which a hunt found."""

from __future__ import annotations

import pytest
import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values


def _counting(run: Run, *shape: int) -> torch.Tensor:
    return torch.arange(1.0, torch.Size(shape).numel() + 1, device=run.device).view(shape).clone()


@scenario(links=UPSTREAM + "198102")
def write_through_unfold_zeroes_the_gaps(run: Run) -> None:
    """A write to windows that have gaps between them leaves the gaps alone."""

    @run.compile
    def raise_windows(signal: torch.Tensor) -> None:
        signal.unfold(0, 2, 3).add_(10)

    raise_windows(signal := _counting(run, 6))
    assert_values(signal, [11, 12, 3, 14, 15, 6])


@scenario(links=UPSTREAM + "197829")
def flip_copied_onto_its_view_reads_new_values(run: Run) -> None:
    """A flipped copy is complete before it is written back through a view."""

    @run.compile
    def reverse(grid: torch.Tensor) -> None:
        flat = grid.view(-1)
        flat.copy_(flat.flip(0))

    reverse(grid := _counting(run, 4, 2, 2))
    assert_values(grid.flatten(), [*range(16, 0, -1)])


@scenario
def write_to_expanded_booleans_fails(run: Run) -> None:
    """A boolean tensor can be written to through a new dimension of size one."""

    @run.compile
    def overwrite(flags: torch.Tensor, others: torch.Tensor) -> None:
        flags.expand(1, 2).copy_(others)

    flags = torch.tensor([False, True], device=run.device)
    overwrite(flags, ~flags[None])
    assert flags.tolist() == [True, False]


@scenario(links=UPSTREAM + "198095")
def view_of_overlapping_argument_is_misplaced(run: Run) -> None:
    """A view of one argument keeps its place when an argument that overlaps it is written to."""

    @run.compile
    def first_after_write(tail: torch.Tensor, whole: torch.Tensor) -> torch.Tensor:
        first = tail.narrow(0, 0, 1)
        whole.add_(10)
        return first

    storage = _counting(run, 7)
    assert_values(first_after_write(storage[1:].detach(), storage.detach()), [12])


@scenario
def overlapping_arguments_fail_with_dynamic_sizes(run: Run) -> None:
    """Arguments that overlap can be written to when their sizes are symbolic."""

    @run.compile(dynamic=True)
    def copy_then_write(whole: torch.Tensor, part: torch.Tensor) -> torch.Tensor:
        before = whole.clone()
        part.add_(10)
        return before

    storage = _counting(run, 4)
    assert_values(copy_then_write(storage.detach(), storage[1:3].detach()), [1, 2, 3, 4])
    assert_values(storage, [1, 12, 13, 4])


@scenario(export=False)
def two_views_of_a_result_stop_sharing(run: Run) -> None:
    """Two returned views of one result share its storage, also after a write."""

    @run.compile
    def two_views(table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        doubled = table * 2
        turned = doubled.transpose(0, 1)
        turned.add_(turned.sum(0, keepdim=True))
        return turned, doubled[1:]

    turned, rest = two_views(_counting(run, 5, 2))
    turned.zero_()
    assert_values(rest, 0)


@scenario(export=False)
def channel_shuffle_returns_its_input(run: Run) -> None:
    """A shuffle that moves no channel still gives a tensor of its own."""

    @run.compile
    def shuffle(images: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.channel_shuffle(images, 2)

    images = _counting(run, 1, 2, 2, 2)
    if torch.nn.functional.channel_shuffle(images, 2).data_ptr() == images.data_ptr():
        pytest.skip("eager itself returns a view here, as it does on CUDA")
    shuffle(images).zero_()
    assert_values(images.sum(), 36)


@scenario
def expansion_of_gapped_argument_is_misread(run: Run) -> None:
    """An expansion of an argument with gaps keeps its values once a size has changed."""

    @run.compile
    def expand_and_copy(table: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        twice = table.expand(2, *table.shape)
        return twice, twice + 0

    for columns in (4, 2):
        table = _counting(run, 32).as_strided((4, columns), (2, 8))
        assert_values(expand_and_copy(table)[0], table)
