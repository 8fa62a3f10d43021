import pytest
from harness import Project

LIBRARY = """
import threading
import torch

_UNSET = object()

def helper(x):
    return x * 2

def whole(x, /, gain=2.0, *, bias=_UNSET):
    return helper(x) * gain if bias is _UNSET else x + bias

def documented(x):
    '''
    >>> documented(torch.ones(()))
    tensor(2.)
    '''
    return helper(x)

def partly(x):
    y = x.sin()
    print(end="")
    return y.cos()

def uncompiled(x):
    return x.to_dense()

def wrong(x):
    return x + int(torch.compiler.is_compiling() and len(x) == 3)

def noisy(x):
    return x + torch.randn_like(x)

def overlapping(first, second):
    if not torch.compiler.is_compiling():
        assert first.stride() == (2,) and first.untyped_storage() is second.untyped_storage()
    return first + 1

def locked(x, lock):
    return x + 1

def factory(size):
    return torch.arange(size) * 0.5

def scripted(x: torch.Tensor) -> torch.Tensor:
    return x + 1

def plain(text):
    return text.upper()

def unused(x):
    return x

class Base(torch.nn.Module):
    def forward(self, x):
        self.calls += 1
        return x * self.weight

class Scale(Base):
    def __init__(self):
        super().__init__()
        self.weight, self.calls = torch.nn.Parameter(helper(torch.ones(1))), 0

    @classmethod
    def halved(cls, x):
        return x / 2

class Stack(torch.nn.Sequential):
    pass
"""
TESTS = """
import inspect, pickle, threading, unittest
import pytest, torch
import lib
from lib import whole

@pytest.fixture
def made():
    return lib.factory(3)

@pytest.mark.parametrize("size", range(1, 13))
def test_whole(size):
    assert whole(torch.ones(size)).sum() == 4 * size

@pytest.mark.parametrize("size", [2, 3])
def test_wrong(size):
    assert lib.wrong(torch.ones(size)).sum() == size

def test_random_numbers_are_untouched():
    torch.manual_seed(5)
    first, after = lib.noisy(torch.zeros(2)), torch.rand(1)
    torch.manual_seed(5)
    assert torch.equal(first, torch.randn(2)) and after == torch.rand(1)

def test_functions_are_themselves():
    assert pickle.loads(pickle.dumps(whole)) is whole
    assert list(inspect.signature(whole).parameters) == ["x", "gain", "bias"]
    assert "helper(x) * gain" in inspect.getsource(whole)
    assert torch.jit.script(lib.scripted)(torch.ones(1)) == 2
    assert torch.compile(whole, backend="eager", fullgraph=True)(torch.ones(1)) == 4
    with pytest.raises(TypeError):
        whole(None)

def test_others(made):
    lib.partly(made), lib.uncompiled(made.to_sparse()), lib.locked(made, threading.Lock()), lib.plain("a")
    base = torch.ones(6)
    lib.overlapping(base[::2], base[1:])
    from lib.lazy import late
    late(made)

class TestModules(unittest.TestCase):
    def test_it(self):
        module = lib.Scale()
        module(torch.ones(2)), lib.Scale.halved(torch.ones(2)), lib.Stack(torch.nn.Tanh())(torch.ones(2))
        self.assertEqual(module.calls, 1)
"""
REPLAY = ("--compile-replay=lib", "--compile-mode=aot", "--doctest-modules", "lib/__init__.py", "lib/tests")


def library(folder):
    project = Project(folder)
    project.write("lib/__init__.py", LIBRARY)
    project.write("lib/lazy.py", "def late(x): return x - 1")
    project.write("lib/forgotten.py", "")
    project.write("lib/tests/__init__.py", "")
    project.write("lib/tests/test_lib.py", TESTS)
    return project


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = library(tmp_path_factory.mktemp("project"))
    ran = project.python("-m", "coverage", "run", "--source=lib", "-m", "pytest", "--compile-json=out.json", *REPLAY)
    ran.project = project
    return ran


def test_each_public_callable_is_classed(ran):
    assert {name: outcome for (name, _), outcome in ran.outcomes.items()} == {
        **{
            f"lib.{name}": ("pass", True)
            for name in ("whole", "partly", "noisy", "factory", "overlapping", "lazy.late")
        },
        **{f"lib.{name}": ("pass", True) for name in ("Scale.forward", "Scale.halved", "Stack.__call__")},
        "lib.documented": ("pass", True),
        "lib.uncompiled": ("fallback", True),
        "lib.wrong": ("mismatch", False),
        "lib.locked": ("invalid", True),
    }, ran.output
    assert ran.status == 1 and "1 failed, 30 passed, 1 skipped" in ran.output
    assert ran.cell("lib.whole", "aot")["graphs"] > 1  # several shapes met one compiled function
    assert ran.cell("lib.Scale.forward", "aot")["backward_graphs"] == 2  # the second reaches the input too


def test_the_summary_counts_every_gap(ran):
    for words in (
        "the input came from lib/tests/test_lib.py::test_wrong[3] (its call 1, replayed as call ",
        "has no records for 11 green cells, so drift cannot fail them",
        "break in lib: ",
        "cannot be copied: TypeError: cannot pickle '_thread.lock'",
        "called only without tensors: 1\n  lib.plain",
        "called only from inside the package: 1\n  lib.helper",
        "never called by any test: 2\n  lib.scripted\n  lib.unused",
        "modules that no test imported: 1\n  lib.forgotten",
        "1 call that raised in the test",
    ):
        assert words in ran.output


def test_coverage_sees_the_library(ran):
    report = ran.project.python("-m", "coverage", "report", "--include=lib/lazy.py,lib/__init__.py", "-m").output
    lines = ("", *LIBRARY.splitlines())
    missed = ", ".join(
        str(lines.index(line) + 1) for line in ("def scripted(x: torch.Tensor) -> torch.Tensor:", "def unused(x):")
    )
    assert f"  {missed}\n" in report


def test_a_red_call_has_a_repro_script(ran):
    assert "1 of 1 failing cell confirmed" in ran.project.command("repro", "out.json", "--out=repro").output


def test_xdist_gives_the_same_cells_and_a_new_break_trips_the_ratchet(ran, tmp_path):
    project = library(tmp_path)
    spread = project.pytest(*REPLAY, "-n2", EXPECTTEST_ACCEPT="1")

    def essence(run):
        return [(c["scenario"], c["outcome"], c["observed"], c["rerun"]) for c in run.results["cells"]]

    assert (essence(spread), spread.results["replay"]) == (essence(ran), ran.results["replay"])
    project.write("lib/lazy.py", "def late(x):\n    y = x - 1\n    print(end='')\n    return y")
    again = project.pytest(*REPLAY, "--compile-scenario=lib.lazy.*")
    assert again.outcomes == {("lib.lazy.late", "aot"): ("pass", False)}
    assert "compiles less than its baseline" in again.output


@pytest.mark.parametrize(
    ("package", "workers", "cause"),
    [("absent", "-n2", "No module named 'absent'"), ("wave", "-n0", "no call into wave")],
)
def test_nothing_to_replay_exits_2(project, package, workers, cause):
    project.write("test_it.py", "def test_it(): assert sum([1]) == 1")
    ran = project.pytest(f"--compile-replay={package}", workers)
    assert ran.status == 2 and cause in ran.output
