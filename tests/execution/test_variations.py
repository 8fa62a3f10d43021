import json

import pytest
import torch
from harness import ROOT
from local import LocalRunner

from compile_suite.model import Kind


@pytest.fixture
def runner(tmp_path):
    return LocalRunner(tmp_path)


def test_a_keyword_reaches_the_compiler(runner):
    def shapes(run):
        region = run.compile(lambda x: x * 2)
        region(torch.ones(3)), region(torch.ones(4))

    def breaks(run):
        run.compile(lambda x: (x.sin(), print(end="")))(torch.ones(3))

    assert [runner.cell(shapes, "dynamo", variation).graphs for variation in ("", "dynamic")] == [2, 1]
    assert [runner.cell(breaks, "dynamo", variation).outcome for variation in ("", "fullgraph")] == ["pass", "error"]


def test_inference_mode_is_on_and_a_program_that_trains_is_skipped(runner):
    def serves(run):
        assert run.compile(torch.nn.Linear(2, 2))(torch.ones(2)).is_inference()
        run.compile(lambda x: (x + 1).to_sparse_csr())(torch.ones(2, 2))

    def trains(run):
        run.compile(torch.nn.Linear(2, 2))(torch.ones(2)).sum().backward()

    assert runner.cell(serves, "aot", "inference").outcome == "pass"
    skipped = runner.cell(trains, "aot", "inference")
    assert skipped.outcome == "skip" and "does not apply: eager raises" in skipped.message


def test_backward_leaves_the_gradients_of_the_program_and_names_the_limits(runner):
    def chained(run):
        x = torch.ones(3, requires_grad=True)
        run.compile(lambda x: (y := x.exp(), y * y))(x)[1].sum().backward()
        assert torch.allclose(x.grad, 2 * x.exp() ** 2)

    assert runner.cell(chained, "dynamo", "backward").outcome == "pass"
    cell = runner.cell(chained, "aot", "backward")
    assert cell.limits == ["double backward", "gradients between outputs"]
    assert cell.notes[0].startswith("a known limit of torch")


def test_a_limit_hides_no_fault_of_a_later_call(runner):
    def later(run):
        region = run.compile(lambda x: x.exp() + (len(x) == 3) * torch.compiler.is_compiling())
        region(torch.ones(2, requires_grad=True)), region(torch.ones(3, requires_grad=True))

    cell = runner.cell(later, "aot", "backward")
    assert (cell.signature.kind, cell.call, cell.limits) == (Kind.VALUE, 2, [])


def test_a_backward_that_eager_cannot_make_is_left_out(runner):
    class Once(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, gradient: gradient * 2))

    def once(run):
        run.compile(lambda x: Once.apply(x).exp())(torch.ones(2, requires_grad=True))

    cell = runner.cell(once, "dynamo", "backward")
    assert cell.outcome.agrees and "not made: call 1 backward with create_graph" in cell.unchecked[0]


def test_the_reported_programs_and_a_stale_cache(project):
    project.write(
        "stale.py",
        """
        import os, pathlib, torch

        def backend(graph, inputs):
            mark = pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], "seen")
            is_warm = mark.exists()
            mark.parent.mkdir(exist_ok=True), mark.touch()
            return lambda *args: [out + is_warm for out in graph(*args)]

        def build():
            return (lambda x, *, gain: x * gain), [(torch.ones(2),), (torch.ones(2),)], {"gain": 2}
        """,
    )
    names = ("forces_cannot_be_trained", "unused_head_gets_zero_gradient")
    ran = project.command(
        "check", "--mode=aot", "--vary=backward", *(f"{ROOT}/tests/cases/bugs/{n}.py:build" for n in names)
    )
    assert [(cell["variation"], cell["outcome"]) for cell in ran.results["cells"]] == [
        *[("", "pass"), ("backward", "error")],
        *[("", "pass"), ("backward", "mismatch")],
    ]
    assert ran.status == 1 and ran.output.count("with --vary backward: first failing mode: aot") == 2
    assert ran.output.count("on cpu: fails with --vary backward\n") == 2 and "on cpu: pass" not in ran.output
    assert "a known limit of torch, double backward" in ran.output
    varied = [cell for cell in ran.results["cells"] if cell["outcome"] == "mismatch"]
    ran = project.command("check", "stale.py:build", "--mode=stale:backend", "--vary=warm")
    assert [(cell["variation"], cell["outcome"]) for cell in ran.results["cells"]] == [
        ("", "pass"),
        ("warm", "mismatch"),
    ]
    project.write("both.json", json.dumps({**ran.results, "cells": ran.results["cells"] + varied}))
    assert "2 of 2 failing cells confirmed" in project.command("repro", "both.json", "--out=repro").output


def test_variations_have_their_own_baselines_xfails_and_columns(project):
    project.scenarios("""
        @scenario
        def trains(run):
            run.compile(lambda x: (print(end=""), x.exp())[1])(torch.ones(2, requires_grad=True))
    """)
    entry = (
        'scenarios = ["*"]\nvariations = ["fullgraph"]\noutcome = "error"\nmatch = "Unsupported"\nreason = "It prints."'
    )
    project.write("baselines/xfails/mine.toml", f"[[xfail]]\n{entry}\n")
    ran = project.pytest("--compile-mode=eager,aot", "--compile-vary=backward,fullgraph,dynamic")
    assert [(cell["mode"], cell["variation"], cell["ok"]) for cell in ran.results["cells"]] == [
        ("eager", "", False),
        ("aot", "", False),
        ("aot", "dynamic", False),
        ("aot", "fullgraph", True),
        ("aot", "backward", False),
    ]
    assert "a known limit of torch: double backward, which no baseline records" in ran.output
    assert "trains[cpu-aot-dynamic]' --compile-mode=aot --compile-vary=dynamic" in ran.output
    assert "aot+dynamic" in ran.output and project.command("accept", "out.json").status == 0
    (text,) = [text.decode() for path, text in project.baselines().items() if path.suffix == ".expect"]
    assert "[aot+dynamic] cpu@" in text and "outcome: error\n  limit: double backward" in text
    ran = project.pytest("--compile-mode=aot", "--compile-vary=backward")
    assert ran.status == 0 and "1 passed, 1 xfailed" in ran.output
