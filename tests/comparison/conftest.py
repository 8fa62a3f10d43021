import itertools

import pytest
import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.snapshot import Observer
from compile_suite.comparison.trace import Trace
from compile_suite.execution.float64 import Float64Rule
from compile_suite.execution.jobs import Recording
from compile_suite.model.comparison import Rules
from compile_suite.model.point import Point
from compile_suite.modes import EAGER


class Runs:
    """What the float64 rule asks for, on a bare function and with no compiler."""

    def __init__(self, folder, function, inputs, seed, then):
        self.function, self.made = function, []
        self._inputs, self._seed, self._then = inputs, seed, then
        self.new_stem = map(lambda number: folder / str(number), itertools.count()).__next__  # noqa: C417

    def make(self, mode, stem, function=None, **_):
        adapter = mode.start(stem.parent)
        observer = Observer(stem, adapter.readable, steps=adapter.steps)
        self.made.append(mode.arguments)
        torch.manual_seed(self._seed)
        with adapter.watching():
            args = self._inputs()
            with adapter.calling():
                out = (function or self.function)(*args)
            observer.observe(Point(call=1), {}, {"out": self._then(out, *args) if self._then else out})
        observer.finish()
        return Recording(traits=adapter.traits)

    def compare(self, mode, stem, against, witnesses=None, after=None):
        return compare(Trace.load(against), Trace.load(stem), Rules(settled=after.settled if after else {}), witnesses)

    def discard(self, *_):
        pass


@pytest.fixture
def judge(tmp_path_factory):
    def judge(eager, other, inputs, seed=0, then=None):
        """``then`` makes what is observed from the result and the inputs, outside the region."""
        runs = Runs(tmp_path_factory.mktemp("runs"), eager, inputs, seed, then)
        runs.make(EAGER, expected := runs.new_stem())
        runs.make(EAGER, actual := runs.new_stem(), other)
        found = runs.compare(EAGER, actual, expected)
        found = Float64Rule(runs).judge(EAGER, actual, expected, found) if found.unsettled else found
        judge.float64_runs = len(runs.made) - 2
        return found

    return judge
