"""A check holds a bounded multiple of the weights on disk, and still sees every element of every call."""

import shutil
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from compile_suite.model.keeping import Extent, first_portion
from local import Body, LocalRunner

from compile_suite.execution.activity import watched
from compile_suite.execution.engine import Engine
from compile_suite.model import Cell, Place, Refusal
from compile_suite.standalone.check import check_target

SIDE, LAYERS, CALLS = 128, 8, 3
WEIGHTS = LAYERS * SIDE * SIDE * 4


@dataclass(frozen=True, kw_only=True)
class Check(Body):
    has_extras = compares_in_portions = True

    def body(self, driver):
        check_target(driver, self.function, {})


class Weighing(LocalRunner):
    peak = 0

    def ask(self, program, asked, stem, timeout):
        answer = super().ask(program, asked, stem, timeout)
        self.peak = max(self.peak, sum(file.stat().st_size for file in self.cache.rglob("*.numbers")))
        self.activities.append(", ".join(self.phrases))
        return answer

    def check(self, build, mode, kind=Check):
        self.activities = []
        with watched() as self.phrases:
            return Engine(self, 60).run(Cell(scenario="it", mode=mode, device="cpu"), kind(function=build), False)


@pytest.fixture
def runner(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILE_SUITE_DISK_GIB", "0.0001")  # so that a small model counts as large
    return Weighing(tmp_path)


def learning(calls=CALLS):
    model = torch.nn.Sequential(*(torch.nn.Linear(SIDE, SIDE, bias=False) for _ in range(LAYERS)))
    return model, [(torch.randn(4, SIDE) * 1000,) for _ in range(calls)]


def frozen():
    model, calls = learning(calls=12)
    return model.requires_grad_(False), calls


@pytest.mark.parametrize(("build", "times"), [(frozen, 3), (learning, 8)])
def test_rounding_is_accepted_within_the_bound(runner, build, times):
    result = runner.check(build, "subtle:multiplies_in_float64")
    assert str(result.outcome) == "pass" and any("float64 rule" in note for note in result.notes)
    assert runner.peak <= times * WEIGHTS


def test_every_gradient_is_judged_whatever_the_room(runner, monkeypatch):
    tight = runner.check(learning, "subtle:multiplies_in_float64")
    assert f"portion {2 * CALLS} of about {2 * CALLS}, float64 run 4 of 4" in runner.activities
    monkeypatch.setenv("COMPILE_SUITE_DISK_GIB", "1")
    roomy = runner.check(learning, "subtle:multiplies_in_float64")
    assert not any("portion" in activity for activity in runner.activities)
    assert tight.notes == roomy.notes  # one of them counts the arrays that were accepted


def test_one_wrong_element_of_the_last_gradient_is_found(runner):
    result = runner.check(learning, "subtle:spoils_the_sixth_gradient")
    assert str(result.outcome) == "mismatch" and "gradient at call 6 backward" in result.message
    assert f"1 of {SIDE * SIDE} elements" in result.message
    assert runner.peak <= 8 * WEIGHTS


def test_a_weight_that_was_not_kept_is_still_compared(runner):
    result = runner.check(frozen, "subtle:writes_to_a_weight")
    assert str(result.outcome) == "mismatch"
    assert result.message.startswith("state at call 1, fn[7].weight: 1 of")  # the output is wrong only in call 2


def test_an_array_that_a_later_run_does_not_reach_is_not_passed(runner):
    def tiring():
        model, calls = learning()
        if runner.runs.count("eager") > 1:
            model.register_forward_pre_hook(lambda *_: 1 / 0)
        return model, calls

    result = runner.check(tiring, "subtle:multiplies_in_float64")
    assert str(result.outcome) == "invalid" and "a later run has no" in result.message


def test_a_python_integer_does_not_take_the_place_of_the_first_array():
    count, large, later = (Place(where="call 1", path=path) for path in "abc")
    assert [*first_portion({count: Extent(1), large: Extent(1, 9, b"b"), later: Extent(1, 9)}, 4)] == [count, large]


def test_equal_digests_need_no_second_portion(runner):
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
