"""Reported bugs in aliasing, mutation and attachment to the autograd graph."""

from __future__ import annotations

import torch

from compile_suite import Run, scenario
from compile_suite.scenarios._shared import UPSTREAM, assert_values


@scenario(links=UPSTREAM + "194479", export=False)
def detached_output_unhooks_its_slices(run: Run) -> None:
    """Slices still need gradients when their base is also returned detached."""

    @run.compile
    def split_and_log(logits: torch.Tensor) -> tuple[torch.Tensor, ...]:
        squashed = logits.tanh()
        return squashed[:2], squashed[2:], squashed.detach()

    results = split_and_log(torch.randn(6, 3, device=run.device, requires_grad=True))
    assert [result.requires_grad for result in results] == [True, True, False]


@scenario(links=UPSTREAM + "195422")
def eval_dropout_loses_input_mutation(run: Run) -> None:
    """Inactive dropout returns its input, so a write to the result reaches the caller's tensor."""

    @run.compile
    def shift(hidden: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.dropout(hidden, p=0.2, training=False).sub_(4.0).sum()

    hidden = torch.ones(3, 5, device=run.device)
    assert_values(shift(hidden), -45)
    assert_values(hidden, -3)


@scenario(links=UPSTREAM + "197896", export=False)
def method_closure_append_lost(run: Run) -> None:
    """A method of an object made inside the region appends to the list that it captured."""
    journal: list[str] = []

    class Recorder:
        def note(self) -> None:
            journal.append("visited")

    @run.compile
    def forward(values: torch.Tensor, observed: list[str]) -> torch.Tensor:
        Recorder().note()
        return values.cos()

    forward(torch.zeros(3, device=run.device), journal)
    assert journal == ["visited"]


@scenario(links=UPSTREAM + "197893", export=False)
def multiply_by_one_returns_input(run: Run) -> None:
    """Multiplying by exactly one still gives a new tensor."""
    signal = torch.ones(3, 7, device=run.device)
    run.compile(lambda signal, gain: signal * gain)(signal, 1.0).zero_()
    assert_values(signal, 1)


@scenario(links=UPSTREAM + "185891")
def overlap_on_second_call_unguarded(run: Run) -> None:
    """A write to one argument shows through another that overlaps it, also after a call with separate ones."""

    @run.compile
    def bump_then_read(written: torch.Tensor, read: torch.Tensor) -> torch.Tensor:
        written.mul_(2)
        return written - read

    assert_values(bump_then_read(torch.ones(6, device=run.device), torch.ones(6, device=run.device)), 1)
    shared = torch.ones(9, device=run.device)
    assert_values(bump_then_read(shared[:6], shared[3:]), [0, 0, 0, 1, 1, 1])


@scenario(links=UPSTREAM + "195451", export=False)
def scatter_result_shares_input_storage(run: Run) -> None:
    """A `slice_scatter` result that is also copied into the input keeps its own storage."""

    @run.compile
    def patch_rows(table: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        patched = table.slice_scatter(rows, dim=0, start=2, end=4)
        table.copy_(patched)
        return patched

    table = torch.zeros(6, 3, device=run.device)
    patch_rows(table, torch.ones(2, 3, device=run.device)).zero_()
    assert_values(table[:, 0], [0, 0, 1, 1, 0, 0])
