"""Triage of written-out programs, through the real engine."""

import contextlib

import pytest
import torch
from harness import SUPPORT

from compile_suite.execution.engine import Engine
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.runner import ForkingRunner
from compile_suite.hunting import children
from compile_suite.hunting.causes import Cause
from compile_suite.hunting.programs import Move
from compile_suite.hunting.triage import Triage
from compile_suite.isolation.messages import request
from compile_suite.model import Cell, Kind
from compile_suite.modes import DYNAMO
from compile_suite.shrinking.candidate import Candidate, Edit
from compile_suite.shrinking.listing import Invocation, Listing
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial, Trials


@pytest.fixture(scope="module")
def runner():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SUPPORT)
        with contextlib.closing(Launcher()) as launcher:
            launcher.prepare([("cpu", DYNAMO)])
            yield ForkingRunner(launcher)


def candidate(listing):
    return Candidate(listing=listing, imports=request(children.load))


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
    engine = Engine(runner, 120)
    result = engine.run(Cell(scenario="one", mode=mode, device="cpu"), candidate(listing), beneath=False)
    prepared = engine.ask(candidate(listing), request(children.prepare, listing, listing, Edit(), tmp_path))
    lost = next(it for it in result.differences if it.kind is Kind.GRADIENT)
    assert Cause.of(Trial(prepared, result, Symptom.of(result, lost), ())).symptom == symptom
