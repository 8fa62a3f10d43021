import ast
import sys

import pytest
import torch

from compile_suite.caches.store import cache_dir
from compile_suite.hunting.generating.builder import run_defined
from compile_suite.hunting.generating.dealing import Dealer
from compile_suite.hunting.generating.defined import Undefined
from compile_suite.hunting.hunt import index_ranges
from compile_suite.shrinking.listing import Listing, Step
from compile_suite.shrinking.values import written

# A child does this, since reading op_db changes torch's settings.
DESCRIBE = """
import pathlib, sys
from compile_suite.hunting import children
from compile_suite.hunting.generating.builder import run_defined
from compile_suite.shrinking import values

cache, seed, indexes = pathlib.Path(sys.argv[1]), int(sys.argv[2]), [*map(int, sys.argv[3:])]
programs = children.generate(seed, indexes, "cpu", cache, pathlib.Path())
for program in programs:
    run_defined(program.listing, values.stored(program.listing.calls[-1].files))
print({
    it.index: [it.listing.function(), [values.written(values.stored(c.files), 1e9) for c in it.listing.calls]]
    for it in programs
})
"""


def test_a_seed_and_an_index_give_one_program_whatever_came_before(project):
    def described(seed, indexes, hashes):
        ran = project.python("-c", DESCRIBE, cache_dir(), seed, *indexes, PYTHONHASHSEED=hashes)
        assert ran.status == 0, ran.output
        return ast.literal_eval(ran.output.splitlines()[-1])

    indexes = range(0, 70, 2)
    forward = described(3, indexes, "1")
    assert described(3, indexes[::-1], "2") == forward
    assert len({str(program) for program in forward.values()}) == len(indexes)


GREEDY = """
import pathlib, resource, sys, torch
from compile_suite.hunting.generating import generator
from compile_suite.hunting.programs import Move

def greedy(builder, dealer):
    ones = builder.given(lambda _: torch.ones(2**15))
    print("kept:", builder.attempt(Move("", f"torch.outer(${ones}, ${ones}).sum()", "outer")))

def state():
    return resource.getrlimit(resource.RLIMIT_DATA), torch.get_num_threads()

generator.THEMES, before = [greedy], state()
assert generator.generate(0, 0, "cpu", pathlib.Path(sys.argv[1]), pathlib.Path()).listing.steps
assert state() == before
print("GiB:", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_a_step_that_would_take_gigabytes_is_refused_before_it_has_them(project):
    ran = project.python("-c", GREEDY, cache_dir())
    assert ran.status == 0, ran.output
    assert "kept: None" in ran.output
    assert float(ran.output.rpartition("GiB:")[2]) < 3  # the product has 4


def run(*lines, **inputs):
    steps = [Step(f"v{number}", line.lstrip("!"), "", line[0] != "!") for number, line in enumerate(lines, 1)]
    return run_defined(Listing(tuple(steps), ()), inputs)


X = torch.tensor([0.5, -1.5, 2.5, 300.0])


@pytest.mark.parametrize(
    ("lines", "why"),
    [
        (["!$x[torch.tensor([1, 1])] = torch.tensor([1.0, 2.0])"], "twice to one index"),
        (["!$x[torch.tensor([3, -1])] = torch.tensor([1.0, 2.0])"], "twice to one index"),
        (["$x.scatter(0, torch.tensor([0, 0]), $x)"], "twice to one index"),
        (["!$x.unfold(0, 2, 1).add_(1)"], "twice to one element"),
        (["!$x[1:].add_($x[:-1])"], "memory that it is writing"),
        (["$x.to(torch.int8)"], "out of range"),
        (["($x / 0).long()"], "out of range"),
        (["$x.exp().view(torch.int32)"], "bits of a rounded number|grow huge"),
        (["$x.sin().view(torch.int32)"], "bits of a rounded number"),
        (["($x > 0).view(torch.uint8)"], "boolean other bits"),
        (["!$x.expand(2, 4).diagonal().add_(1)"], "expanded"),
        (["!$x.expand(2, 4)[2:].add_(1)"], "expanded"),
        (["torch.nn.functional.multi_margin_loss($x.log(), torch.tensor([0]))"], "not finite"),
        (["($x * 0).sort()"], "equal elements"),
        (["torch.rand_like($x)"], "random"),
        (["$x.repeat(2**19).sum()"], "huge tensor"),
        (["$x.half() * 300"], "overflowed"),
        (["($x[:3] + 0.1 - 0.1 - $x[:3] + 1e-7) == 0"], "residue"),
        (["($x * 0 + 8) % -0.1 % 5"], "residue"),
        (["try:\n    $x.to(torch.int8)\nexcept Exception:\n    pass\n1"], "out of range"),
    ],
)
def test_what_eager_merely_accepts_is_undefined(lines, why):
    with pytest.raises(Undefined, match=why):
        run(*lines, x=X)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("!$x[torch.tensor([1, 2])] = torch.tensor([1.0, 2.0])", [0.5, 1, 2, 300]),
        ("!$x.index_add_(0, torch.tensor([1, 1]), torch.ones(2))", [0.5, 0.5, 2.5, 300]),
        ("!$x.unfold(0, 2, 2).add_(1)", [1.5, -0.5, 3.5, 301]),
        ("!$x.add_($x)", [1, -3, 5, 600]),
        ("!$x[:2].copy_($x[2:].to(torch.int16))", [2, 300, 2.5, 300]),
    ],
)
def test_their_defined_neighbours_run(line, expected):
    assert run(line, x=X)[0]["x"].tolist() == expected


@pytest.mark.parametrize(
    "lines",
    [
        ["$x * 2", "$v1.sin()", "!torch._foreach_add_([$v1], 1)"],
        ["$x * 2", "$v1.chunk(2)[1]", "!$v1.add_(1)"],
        ["1 // $x"],
    ],
)
def test_a_program_whose_backward_eager_refuses_is_not_kept(lines):
    with pytest.raises(RuntimeError):
        run(*lines, x=X.clone().requires_grad_())


def test_a_deck_is_dealt_to_its_end_before_any_card_comes_again():
    dealt = [card for ordinal in range(8) for card in Dealer(1, ordinal, ()).hand("deck", range(12), 3)]
    assert sorted(dealt[:12]) == sorted(dealt[12:]) == [*range(12)]
    assert dealt[:12] != dealt[12:]


@pytest.mark.parametrize(("start", "stop", "count"), [(0, 200, 3), (7, 33, 2), (3, 4, 1), (12, 61, 7)])
def test_the_shards_have_each_index_once(start, stop, count):
    shards = [[index for some in index_ranges(start, stop, (i + 1, count)) for index in some] for i in range(count)]
    assert sorted(index for shard in shards for index in shard) == [*range(start, stop)]
    assert max(map(len, shards)) - min(map(len, shards)) <= 10


def test_a_script_s_overlapping_inputs_share_memory_and_no_base():
    exec("\n".join(written({"whole": X, "part": X[1:]}, 100)), made := {"torch": torch})
    assert made["part"].data_ptr() == made["whole"][1:].data_ptr()
    assert made["part"]._base is None and made["whole"]._base is None
