"""Screening and triage of written-out programs, through the real engine."""

import contextlib
import functools

import pytest
import torch
from harness import SUPPORT

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.hunting import children
from compile_suite.hunting.causes import Cause
from compile_suite.hunting.programs import Generated, Move, as_member, member_of
from compile_suite.hunting.screening import companies, screen
from compile_suite.hunting.triage import Triage
from compile_suite.isolation.messages import request
from compile_suite.model import Cell, Kind
from compile_suite.modes import DYNAMO
from compile_suite.shrinking.candidate import Candidate, Edit
from compile_suite.shrinking.listing import Invocation, Listing
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial, Trials

FINE, WRONG = "$x1.sin()", "$x1 + $x1.double()"
BREAKS = "for _ in range(2):\n    torch._dynamo.graph_break()\n$x1.cos()"


@pytest.fixture(scope="module")
def runner():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SUPPORT)
        with contextlib.closing(Launcher()) as launcher:
            launcher.prepare([("cpu", DYNAMO)])
            yield ForkingRunner(launcher)


@pytest.fixture
def engine(runner):
    return Engine(runner, 120)


@pytest.fixture
def batch(tmp_path):
    def program(index, code):
        def listing(inputs):
            torch.save({inputs: torch.arange(3.0)}, file := tmp_path / f"{index}{inputs}.pt")
            return Listing((Move("v1", code, "step"),), ("v1",), (Invocation(1, (file,)),))

        member = member_of(listing(as_member("x1", index)), index)
        return Generated(index, listing("x1"), member, frozenset(), frozenset(), varies=False)

    return lambda *codes: [program(index, code) for index, code in enumerate(codes)]


def candidate(listing):
    return Candidate(listing=listing, imports=request(children.load))


def run(engine, mode, sizes, listing):
    sizes.append(len(listing.steps))
    return engine.run(Cell(scenario="batch", mode=mode, device="cpu"), candidate(listing), beneath=False)


def screened(engine, mode, programs):
    check = functools.partial(run, engine, mode, sizes := [])
    parts = screen(programs, check, check)
    return sorted(([it.index for it in part.programs], str(part.result.outcome)) for part in parts), sizes


def test_a_wrong_value_costs_one_more_run(engine, batch):
    outcomes, sizes = screened(engine, "subtle:does_not_promote", batch(FINE, FINE, WRONG, FINE))
    assert outcomes == [([0, 1, 3], "pass"), ([2], "mismatch")]
    assert sizes == [4, 1]


def test_an_error_is_found_by_halving_and_hides_no_other_failure(engine, batch):
    outcomes, _ = screened(engine, "subtle:cannot_tan", batch(FINE, "$x1.tan()", FINE, WRONG))
    assert outcomes == [([0], "pass"), ([1], "error"), ([2], "pass"), ([3], "mismatch")]


def test_a_failure_that_needs_two_programs_belongs_to_both(engine, batch):
    outcomes, _ = screened(engine, "subtle:mixes_up_two_outputs", batch(FINE, "$x1.cos()"))
    assert outcomes == [([0, 1], "mismatch")]


def test_a_break_in_a_loop_does_not_make_its_neighbour_pass_uncompiled(engine, batch):
    programs = batch(BREAKS, WRONG, FINE)
    assert ([1], "mismatch") in screened(engine, "subtle:does_not_promote", programs)[0]
    apart = companies(programs, functools.partial(run, engine, "dynamo", []))
    assert [[it.index for it in company] for company in apart] == [[1, 2], [0]]


def test_triage_gets_past_a_write_that_the_wrong_output_never_sees(runner, tmp_path):
    torch.save({"x1": torch.arange(6.0).view(2, 3)}, file := tmp_path / "inputs.pt")
    steps = [Move("v1", "$x1.amax(0)", "amax"), *(Move(f"v{i + 1}", f"$v{i} * 2", "mul") for i in range(1, 6))]
    listing = Listing((*steps, Move("v7", "$v1.add_(1)", "add_", assigns=False)), ("v6",), (Invocation(1, (file,)),))
    cell = Cell(scenario="one", mode="subtle:gets_amax_wrong", device="cpu")
    program = candidate(listing)
    with contextlib.closing(Trials(runner, program, cell, 120, 1, children.prepare)) as trials:
        start = trials.first_of([(listing, listing)], Symptom.of(Engine(runner, 120).run(cell, program, beneath=False)))
        assert Cause.of(Triage(trials, start, list).run()).title == "value: amax"


@pytest.mark.parametrize(("mode", "symptom"), [("aot", "gradient for None"), ("faulty:attached", "missing gradient")])
def test_a_lost_gradient_is_not_taken_for_the_zeros_that_torch_makes_up(runner, tmp_path, mode, symptom):
    inputs = {f"x{number}": torch.ones(2, requires_grad=number != 2) for number in (1, 2, 3)}
    torch.save(inputs, file := tmp_path / "inputs.pt")
    steps = Move("v1", "$x1 * 2", "mul"), Move("v2", "$x2.add_($x3)", "add_", assigns=False)
    listing = Listing(steps, ("v1",), (Invocation(1, (file,)),), backward=True)
    result = run(engine := Engine(runner, 120), mode, [], listing)
    prepared = engine.ask(candidate(listing), request(children.prepare, listing, listing, Edit(), tmp_path))
    lost = next(it for it in result.differences if it.kind is Kind.GRADIENT)
    assert Cause.of(Trial(prepared, result, Symptom.of(result, lost), ())).symptom == symptom
