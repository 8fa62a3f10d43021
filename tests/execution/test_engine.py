"""Which runs the engine makes, and what it concludes from them. No test here starts a process."""

import itertools
import os
import subprocess

import pytest
import torch
from local import LocalRunner

from compile_suite.isolation.process import Broken, Died, TimedOut
from compile_suite.model import Kind, Outcome, Signature


@pytest.fixture
def runner(tmp_path, monkeypatch):
    torch.compile(torch.neg, backend="aot_eager")(torch.ones(1))  # torch's own first use may start one
    monkeypatch.delattr(os, "fork")
    monkeypatch.delattr(subprocess, "_fork_exec", raising=False)
    return LocalRunner(tmp_path)


def sine(run):
    run.compile(lambda x: x.sin())(torch.randn(2, 2))


def cosine(run):
    run.compile(lambda x: x.cos())(torch.randn(2, 2))


def test_the_modes_of_a_program_share_its_reference(runner):
    cells = [runner.cell(sine, mode) for mode in ("eager", "dynamo", "aot")]
    assert [(cell.outcome, cell.graphs) for cell in cells] == [(Outcome.PASS, 0), (Outcome.PASS, 1), (Outcome.PASS, 1)]
    assert runner.runs == ["eager", "eager again", "dynamo", "aot"]
    runner.cell(cosine, "dynamo")
    assert runner.runs[4:] == ["eager", "eager again", "dynamo"]


def test_float64_runs_are_made_once_and_only_for_numbers(runner):
    assert runner.cell(sine, "faulty:shape").signature.kind is Kind.SHAPE
    assert "float64" not in runner.runs
    assert runner.cell(sine, "faulty:value").signature.kind is Kind.VALUE
    made = runner.runs.count("float64")
    assert runner.cell(sine, "faulty:offset").outcome is Outcome.MISMATCH
    assert runner.runs.count("float64") == made > 0


def test_a_signature_leaves_out_the_numbers_and_the_mode(runner):
    value, offset, error = (runner.cell(sine, f"faulty:{name}") for name in ("value", "offset", "error"))
    assert value.message != offset.message
    assert value.signature == offset.signature != error.signature
    assert error.signature == Signature(outcome=Outcome.ERROR, kind=Kind.ERROR, where="call 1", error_type="ValueError")
    assert (value.call, value.first_difference.elements, value.first_difference.root) == (1, 4, "out")


@pytest.mark.parametrize(
    ("lost", "outcome", "signature"),
    [
        (Died("gone", signal="SIGSEGV"), Outcome.CRASH, Signature(outcome=Outcome.CRASH, error_type="SIGSEGV")),
        (TimedOut("gone"), Outcome.TIMEOUT, Signature(outcome=Outcome.TIMEOUT)),
        (Broken("gone"), Outcome.INVALID, None),
    ],
)
def test_a_lost_run_costs_its_own_cell(runner, lost, outcome, signature):
    runner.losses["aot"] = lost
    cell = runner.cell(sine, "aot")
    assert (cell.outcome, cell.signature, cell.message) == (outcome, signature, "gone")
    assert runner.cell(sine, "dynamo").outcome is Outcome.PASS


def test_no_mode_runs_without_a_reference(runner):
    runner.losses["eager"] = Died("gone")
    cell = runner.cell(sine, "aot")
    assert cell.message == "in the eager reference, gone" and cell.beneath == {"eager": Outcome.CRASH}
    assert "aot" not in runner.runs


def test_a_lost_float64_run_excuses_nothing(runner):
    runner.losses["float64"] = Died("gone")
    cell = runner.cell(sine, "faulty:value")
    assert cell.outcome is Outcome.MISMATCH and "could not be applied: gone" in cell.notes[-1]


def test_an_unrepeatable_program_is_not_held_against_the_mode(runner):
    clock = itertools.count()

    def drifts(run):
        run.compile(lambda x: x + 1)(torch.tensor(next(clock)))

    cell = runner.cell(drifts, "aot")
    assert cell.outcome is Outcome.INVALID and "cannot be repeated" in cell.message
    assert "aot" not in runner.runs


def test_a_missing_requirement_skips_before_anything_runs(runner):
    assert runner.cell(sine, "aot", memory_gib=10**6).outcome is Outcome.SKIP
    assert "aot" not in runner.runs


def test_what_only_the_mode_cannot_check_is_no_gap(runner):
    def nests_when_compiled(run):
        value = None
        for _ in range(200 if run.compile(lambda x: (x.sin(), torch.compiler.is_compiling()))(torch.ones(1))[1] else 0):
            value = [value]
        run.observe(value)

    cell = runner.cell(nests_when_compiled, "dynamo")
    assert (cell.outcome, cell.uncheckable) == (Outcome.INVALID, False)
