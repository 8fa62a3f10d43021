import io
import random
import sys
import weakref
from dataclasses import replace

import pytest
import torch

from compile_suite.recording.copying import Copying
from compile_suite.sources.replay.calls import Call, Caps, Pool, Reached, Spares, Target
from compile_suite.sources.replay.choice import choose
from compile_suite.sources.replay.lines import Lines
from compile_suite.standalone.copies import Restorer


def random_calls(chance, count):
    for number in range(count):
        lines = frozenset((1, 0, int(chance.expovariate(0.5))) for _ in range(3))
        reached = Reached(lines, frozenset({chance.randrange(200)}), frozenset({chance.randrange(5)}))
        problem = "too large" * (chance.random() < 0.1)
        yield Call(f"test_{number}", 1, Target("m", ("f",)), "cpu", chance.randbytes(1), reached, b"", problem)


def pool_of(calls):
    pool = Pool(Caps())
    for call in calls:
        pool.offer(call)
    return pool


@pytest.mark.parametrize("seed", range(10))
def test_any_order_and_any_workers_keep_the_same_calls_and_every_line(seed):
    chance = random.Random(seed)
    calls = list(random_calls(chance, 1000))
    whole = pool_of(calls)
    chance.shuffle(calls)
    merged = Pool(Caps())
    for worker in range(3):
        merged.merge(pool_of(calls[worker::3]))
    assert merged.calls() == whole.calls() and len(whole.calls()) < 170
    chosen = choose(whole.calls(), Caps(most=16)).calls
    usable = [call for call in calls if not call.problem]
    assert len(chosen) == 16
    assert set().union(*(call.reached.lines for call in chosen)) >= set().union(*(c.reached.lines for c in usable))


@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_any_workers_keep_the_same_spare_calls(seed):
    chance = random.Random(seed)
    calls = [replace(call, payload=bytes(chance.choice([1, 1 << 21]))) for call in random_calls(chance, 100)]
    whole, merged, workers = Spares(Caps()), Spares(Caps()), [Spares(Caps()) for _ in range(3)]
    for call in calls:
        whole.offer(call)
    for call in chance.sample(calls, len(calls)):
        chance.choice(workers).offer(call)
    for worker in workers:
        merged.merge(worker)
    assert merged.calls == whole.calls and 7 <= len(whole.calls) < 40


def copy_of(value):
    Copying(lambda module: not module.startswith("tests")).save(value, buffer := io.BytesIO())
    return buffer.getvalue()


def test_a_copy_keeps_gradients_history_and_shared_memory():
    parameter = torch.nn.Parameter(torch.ones(4))
    parameter.grad = torch.arange(4.0)
    result = parameter * 2
    restorer = Restorer()
    weights, output, row, reference = restorer.load(
        copy_of((parameter, result, result.detach()[1:], weakref.ref(parameter)))
    )
    assert weights.grad.tolist() == [0, 1, 2, 3] and reference() is weights
    output.mul_(3).sum().backward()
    assert row.tolist() == [6, 6, 6] and restorer.leaves[0].grad.tolist() == [3] * 4


def test_later_copies_are_the_same_objects_with_their_later_state():
    layer, factor = torch.nn.Linear(2, 2), [1]
    layer.scale = lambda x: x * factor[0]
    first = copy_of(layer)
    layer.eval().requires_grad_(False).weight.fill_(7)
    factor[0] = 5
    restorer = Restorer()
    before = restorer.load(first)
    weight, scale = before.weight, before.scale
    after = restorer.load(copy_of(layer))
    assert (after is before, after.weight is weight, after.scale is scale) == (True, True, True)
    assert (after.training, weight.requires_grad, weight[0, 0], scale(2)) == (False, False, 7, 10)


def test_a_batch_does_not_bring_its_dataset_along():
    data = torch.arange(4_000_000.0).view(-1, 4)
    copy = copy_of(data[1000:1003, ::2])
    restored = Restorer().load(copy)
    assert len(copy) < 10_000 and restored.stride() == (4, 2) and torch.equal(restored, data[1000:1003, ::2])


def test_another_tracer_sees_every_line_too():
    def branch(flag):
        if flag:
            flag = 2
        return flag

    def tracer(frame, event, _):
        seen.extend(
            [frame.f_lineno - branch.__code__.co_firstlineno] * (event == "line" and frame.f_code is branch.__code__)
        )
        return tracer

    seen, arcs, earlier = [], set(), sys.gettrace()
    sys.settrace(tracer)
    try:
        Lines(lambda module: module == __name__, "none").follow(arcs, branch, (True,), {})
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(earlier)
    assert seen == [1, 2, 3] and {(1, 2), (2, 3)} <= {arc[1:] for arc in arcs}
