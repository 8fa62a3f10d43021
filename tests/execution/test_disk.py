"""A check sees every element of every call, stores an unchanged tensor once, and refuses before the disk is full."""

import shutil
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from local import Body, LocalRunner

from compile_suite.execution.engine import Engine
from compile_suite.model import Cell, Refusal
from compile_suite.standalone.check import check_target

SIDE, LAYERS, CALLS = 128, 8, 3


@dataclass(frozen=True, kw_only=True)
class Check(Body):
    has_extras = True

    def body(self, driver):
        check_target(driver, self.function, {})


class Weighing(LocalRunner):
    peak = 0

    def ask(self, program, asked, stem, timeout):
        answer = super().ask(program, asked, stem, timeout)
        self.peak = max(self.peak, sum(file.stat().st_size for file in self.cache.rglob("*.numbers")))
        return answer

    def check(self, build, mode, kind=Check):
        return Engine(self, 60).run(Cell(scenario="it", mode=mode, device="cpu"), kind(function=build), False)


@pytest.fixture
def runner(tmp_path):
    return Weighing(tmp_path)


def learning(calls=CALLS):
    model = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE, bias=False) for _ in range(LAYERS)))
    return model, [(torch.randn(4, SIDE) * 1000,) for _ in range(calls)]


def frozen():
    model, calls = learning(calls=12)
    return model.requires_grad_(False), calls


def test_every_gradient_is_judged_by_one_set_of_float64_runs(runner):
    result = runner.check(learning, "subtle:multiplies_in_float64")
    assert str(result.outcome) == "pass" and any("float64 rule" in note for note in result.notes)
    assert runner.runs == ["eager", "eager again", "subtle:multiplies_in_float64", "float64"]


def test_one_wrong_element_of_the_last_gradient_is_found(runner):
    result = runner.check(learning, "subtle:spoils_the_sixth_gradient")
    assert str(result.outcome) == "mismatch" and "gradient at call 6 backward" in result.message
    assert f"1 of {SIDE * SIDE} elements" in result.message


def test_a_write_to_a_weight_is_found_at_once(runner):
    result = runner.check(frozen, "subtle:writes_to_a_weight")
    assert str(result.outcome) == "mismatch"
    assert result.message.startswith("state at call 1, fn[7].weight: 1 of")  # the output is wrong only in call 2


def test_equal_digests_need_no_further_run(runner):
    assert str(runner.check(learning, "dynamo").outcome) == "pass"
    assert runner.runs == ["eager", "eager again", "dynamo"]


def test_a_scenario_stores_an_unchanged_tensor_once(runner):
    def calls(run):
        layer = run.compile(torch.nn.Linear(512, 512).requires_grad_(False))
        for _ in range(50):
            layer(torch.ones(1, 512))

    assert str(runner.check(calls, "dynamo", Body).outcome) == "pass"
    assert runner.peak < 1.1 * 512 * 512 * 4


def test_too_little_disk_is_a_refusal(runner):
    nearly_full = shutil.disk_usage(".")._replace(free=33 << 20)
    with mock.patch("shutil.disk_usage", return_value=nearly_full), pytest.raises(Refusal, match="set TMPDIR") as why:
        runner.check(lambda run: torch.randn(1 << 20), "eager", Body)
    assert "36 MiB more are needed, and 33 MiB are free" in str(why.value)
    assert not [*runner.cache.rglob("*.numbers")]
