import functools

import pytest
import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.shadows import Float64
from compile_suite.comparison.snapshot import Observer
from compile_suite.eager.adapter import Eager
from compile_suite.model.comparison import Rules
from compile_suite.model.mode import Setup
from compile_suite.model.point import Point


@pytest.fixture
def judge(tmp_path):
    def record(name, adapter, function, inputs, seed, then):
        observer = Observer(tmp_path / name, adapter.readable, steps=adapter.steps)
        torch.manual_seed(seed)
        with adapter.watching():
            args = inputs()
            with adapter.calling():
                out = function(*args)
            observer.observe(Point(call=1), {}, {"out": then(out, *args) if then else out})
        return observer.finish()

    def judge(eager, other, inputs, seed=0, then=None):
        """``then`` makes what is observed from the result and the inputs, outside the region."""
        run = functools.partial(record, inputs=inputs, seed=seed, then=then)
        adapters = [Float64(Setup(), number) for number in range(4)]
        references = [run(f"wide{number}", adapter, eager) for number, adapter in enumerate(adapters)]
        rules = Rules(narrow=adapters[0].traits.narrow)
        traces = run("eager", Eager(Setup()), eager), run("other", Eager(Setup()), other)
        found, probes = compare(*traces, rules, references), []
        for pairs in (2, 4, 8):
            while found.may_be_steps and len(probes) < 2 * pairs:
                number = len(probes) // 2 + 1
                probes += [run(f"probe{number}{sign}", Float64(Setup(), number, sign), eager) for sign in (1, -1)]
            found = compare(*traces, rules, references, probes)
        return found

    return judge
