"""Seeded property tests: a snapshot equals itself, and one planted change is found at its path."""

import collections
import dataclasses
import random
import threading
import types

import numpy
import pytest
import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.snapshot import MAX_DEPTH, Observer, TooDeep
from compile_suite.model.comparison import Rules
from compile_suite.model.point import Point

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Box:
    left: object
    right: object


class Slotted:
    __slots__ = ("left", "right", "unset")

    def __init__(self, left, right):
        self.left, self.right = left, right


def in_module(left, right):
    module = torch.nn.Module()
    module.left, module.right = left, right
    return module


def in_cycle(left, right):
    holder = types.SimpleNamespace(left=left, right=right)
    holder.zelf = holder
    return holder


HOLDERS = [
    (lambda a, b: [a, b], "[0]", "[1]"),
    (lambda a, b: (a, b), "[0]", "[1]"),
    (lambda a, b: collections.deque([a, b]), "[0]", "[1]"),
    (lambda a, b: {"k": a, 3: b}, "['k']", "[3]"),
    *((holder, ".left", ".right") for holder in (Pair, Box, Slotted, in_module, in_cycle)),
]
LEAVES = [
    lambda n: torch.tensor([[1.0, float("nan")], [n, float("inf")]]),
    lambda n: torch.tensor([n, 1], dtype=torch.bfloat16),
    lambda n: torch.tensor([2**62 + n]),
    lambda n: torch.tensor([True, bool(n)]),
    lambda n: torch.tensor([1 + n * 1j]).conj(),
    lambda n: torch.tensor([0.0, n, 3]).to_sparse(),
    lambda n: torch.tensor([[0.0, n]]).to_sparse_csr(),
    lambda n: torch.tensor([float(n)]).expand(3, 2),
    lambda n: torch.tensor([float(n)]).to(torch.float8_e4m3fn),
    lambda n: torch.ones(2, dtype=torch.float64 if n else torch.float32),
    lambda n: torch.ones(n, 2),
    lambda n: torch.ones(2, requires_grad=bool(n)),
    lambda n: torch.ones(2) if n else torch._efficientzerotensor(2),
    lambda n: numpy.array([1.0, n]),
    lambda n: n + 0.5,
    lambda n: n,
    lambda n: f"text {n}",
    lambda n: {1, n + 5},
    lambda n: [None] * n,
    lambda n: None if n else False,
]


def grow(rng, path, planted, paths):
    if len(path) > 3 and (len(path) > 25 or rng.random() < 0.3):
        paths.append(path)
        return rng.choice(LEAVES)(int(path == planted))
    make, *steps = rng.choice(HOLDERS)
    return make(*(grow(rng, path + step, planted, paths) for step in steps))


@pytest.fixture
def differences(tmp_path):
    def between(first, second, **rules):
        traces = []
        for name, value in (("first", first), ("second", second)):
            observer = Observer(tmp_path / name)
            observer.observe(Point(call=1), {}, {"out": value})
            traces.append(observer.finish())
        return compare(*traces, Rules(**rules))

    return between


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("seed", range(5))
def test_equal_to_itself_and_any_change_is_found(differences, seed):
    for case in range(seed * 40, seed * 40 + 40):
        paths = []
        original = grow(random.Random(case), "out", None, paths)
        same = differences(original, grow(random.Random(case), "out", None, []), strict=True)
        assert (same.differences, same.all_notes) == ([], [])
        planted = random.Random(case).choice(paths)
        changed = grow(random.Random(case), "out", planted, [])
        assert {found.path for found in differences(original, changed).red} == {planted}
        eval(planted, {"out": changed})  # repro scripts rely on paths being expressions


def test_sparse_by_meaning_with_the_flag_apart(differences):
    for size in (3, 2**40):
        split = torch.sparse_coo_tensor([[2, 0, 2, 1]], [1.0, 5.0, 2.0, 0.0], (size,))
        assert differences(split, torch.sparse_coo_tensor([[0, 2]], [5.0, 3.0], (size,))).differences == []
        assert [found.kind for found in differences(split.coalesce(), split).red] == ["coalesced"]
        assert differences(split, split * 2).red


def test_sharing_of_storage_and_of_objects(differences):
    base, items = torch.ones(4), [1]
    (found,) = differences([base, base[:2]], [base, base[:2].clone()]).red
    assert found.detail == "eager shares storage with out[0], compiled has its own storage"
    assert [found.kind for found in differences([items, items], [items, [1]]).red] == ["identity"]


def test_optimizer_scheduler_and_scaler_state(differences):
    def state(steps, scale):
        weight = torch.nn.Parameter(torch.ones(2))
        weight.grad = torch.ones(2)
        optimizer = torch.optim.Adam([weight], lr=0.0)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)
        for _ in range(steps):
            optimizer.step()
            scheduler.step()
        return [optimizer, scheduler, torch.amp.GradScaler("cpu", init_scale=scale)]

    assert differences(state(1, 2.0), state(1, 2.0)).differences == []
    assert {found.path for found in differences(state(1, 2.0), state(2, 4.0)).red} >= {
        "out[0].state_dict()['state'][0]['exp_avg']",
        "out[1].state_dict()['last_epoch']",
        "out[2].state_dict()['scale']",
    }


def test_a_context_managers_own_notes_are_no_difference(differences):
    entered, fresh = torch.autocast("cpu"), torch.autocast("cpu")
    with entered:
        pass
    assert differences(entered, fresh).differences == []
    assert differences(entered, torch.autocast("cpu", torch.float16)).red


def test_private_state_is_a_note_only_where_the_class_asks_whether_it_is_compiled(differences):
    class Plain(torch.nn.Module):
        def __init__(self, private, public=0):
            super().__init__()
            self._private, self.public = private, public

    class Asking(Plain):
        def forward(self):
            return torch.compiler.is_compiling()

    assert differences(Plain(1), Plain(2)).red
    assert differences(Asking(1, 1), Asking(1, 2)).red
    assert [found.red for found in differences(Asking([1]), Asking(None)).differences] == [False]


def test_what_cannot_be_compared_is_said(differences):
    value = [threading.Lock(), iter([1]), lambda: 1, torch.ones(2, device="meta")]
    notes = differences(value, value).all_notes
    assert [note.split(",")[0] for note in notes] == [f"not compared: out[{index}]" for index in range(4)]


def test_nesting_past_the_limit_is_refused(differences):
    value = 1
    for _ in range(MAX_DEPTH):
        value = [value]
    assert differences(value, value).differences == []
    with pytest.raises(TooDeep, match=f"more than {MAX_DEPTH} levels"):
        differences([value], [value])


@pytest.mark.parametrize(
    ("other", "kinds"),
    [
        (torch.tensor([1.001, 2.999]).bfloat16(), ["dtype"]),
        (torch.tensor([1, 3]), ["dtype"]),
        (torch.tensor([1.001, 103]).bfloat16(), ["dtype", "value"]),
        (torch.ones(3).double(), ["dtype", "shape"]),
    ],
)
def test_another_dtype_hides_no_wrong_value_or_shape(differences, other, kinds):
    assert [str(it.kind) for it in differences(torch.tensor([1.001, 2.999]), other).red] == kinds
