"""Every scenario, and every name given to --scenario, runs or is refused by name."""

import json
import re

import pytest

HEAD = "import functools, pytest\nfrom compile_suite import scenario\n"
FORMS = {
    "test_forms.py": """
        import asyncio, contextlib, functools
        import torch
        from compile_suite import scenario
        from _library import shared
        from presets import make

        def differs(run):
            run.compile(lambda x: x + int(torch.compiler.is_compiling()))(torch.ones(2))

        class Plain:
            @scenario
            def method(self, run): differs(run)
            def test_not_a_scenario(self): raise AssertionError
            class Inner:
                @scenario
                def nested(self, run): differs(run)

        class TestKinds:
            @staticmethod
            @scenario
            def static(run): differs(run)
            @classmethod
            @scenario
            def of_the_class(cls, run): differs(run)
            @scenario
            @staticmethod
            def static_beneath(run): differs(run)

        class Base:
            @scenario
            def inherited(self, run): differs(run)

        class TestDerived(Base): pass

        class SwitchedOff:
            __test__ = False
            @scenario
            def never(self, run): raise AssertionError

        one_line = scenario(lambda run: differs(run))
        for size in (1, 2):
            globals()[f"looped{size}"] = make()

        def wrapping(finish):
            return lambda function: functools.wraps(function)(lambda *a, **k: finish(function(*a, **k)))

        @scenario
        @wrapping(asyncio.run)
        async def awaited(run): differs(run)

        @scenario
        async def lazy_async_generator(run): yield

        @scenario
        @wrapping(lambda result: result)
        async def lazy_coroutine(run): pass

        @scenario
        @wrapping(lambda result: result)
        def lazy_generator(run): yield

        @scenario
        @contextlib.contextmanager
        def lazy_context(run): yield
    """,
    "presets.py": """
        import torch
        from compile_suite import scenario as mark
        patient = mark(timeout=60)

        def differs(run):
            run.compile(lambda x: x + int(torch.compiler.is_compiling()))(torch.ones(2))

        def make():
            return mark(lambda run: differs(run))

        @patient
        def own_preset(run): differs(run)
    """,
    "aliased.py": """
        import torch
        import compile_suite as cs

        @cs.scenario
        def aliased(run: cs.Run):
            run.compile(lambda x: x + int(torch.compiler.is_compiling()))(torch.ones(2))
    """,
    "borrows.py": "import presets\n@presets.patient\ndef borrowed(run): presets.differs(run)",
    "made.py": "from presets import make\nby_a_factory = make()",
    "_library.py": HEAD + "from presets import differs\n@scenario\ndef shared(run): differs(run)\n"
    "@scenario\ndef unshared(run): differs(run)",
    "train.py": "from presets import differs\nraise SystemExit('a script must not be imported')",
}
RUNNING = {
    *(f"test_forms/Plain/{name}" for name in ("method", "Inner/nested")),
    *(f"test_forms/TestKinds/{name}" for name in ("static", "of_the_class", "static_beneath")),
    *(
        f"test_forms/{name}"
        for name in ("TestDerived/inherited", "one_line", "looped1", "looped2", "awaited", "shared")
    ),
    *("presets/own_preset", "aliased/aliased", "borrows/borrowed", "made/by_a_factory", "_library/unshared"),
}
LAZY = {f"test_forms/lazy_{name}" for name in ("async_generator", "coroutine", "generator", "context")}


@pytest.fixture(scope="module")
def forms(shared_project):
    for name, text in FORMS.items():
        shared_project.write(name, text)
    return shared_project.command("run", ".", "--mode=dynamo")


def test_each_form_runs_once_or_is_invalid(forms):
    expected = dict.fromkeys(RUNNING, "mismatch") | dict.fromkeys(LAZY, "invalid")
    assert {name: outcome for (name, _), (outcome, _) in forms.outcomes.items()} == expected, forms.output
    assert all("ran nothing" in forms.cell(name, "dynamo")["message"] for name in LAZY)


def test_each_form_has_a_script_or_a_reason(shared_project, forms, tmp_path):
    names = ("Inner/nested", "/of_the_class", "/static_beneath", "/one_line", "/aliased", "/own_preset", "/looped1")
    cells = [forms.cell(name, "dynamo") for name in names]
    shared_project.write("some.json", json.dumps({"format": 1, "cells": cells}))
    for module in ("pytest", "compile_suite"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('a repro script must not need this')")
    ran = shared_project.command("repro", "some.json", f"--out={tmp_path}")
    assert "6 of 7 failing cells confirmed" in ran.output, ran.output
    assert "defines 'looped1' by that name" in ran.output


LOST = """
import abc, unittest

def test_ordinary(): pass

@scenario
def twice(run): pass
@scenario
def twice(run): pass

@(lambda function: lambda *arguments: function(*arguments))
@scenario
def badly_wrapped(run): pass

@functools.cache
@scenario
def cached(run): pass

for size in (1, 2):
    @scenario
    def looped(run): pass

def factory():
    @scenario
    def dropped(run): pass
factory()

class TestCase(unittest.TestCase):
    @scenario
    def test_it(self, run): pass
    @scenario
    def other(self, run): pass

class TestBuilt:
    def __init__(self): pass
    @scenario
    def built(self, run): pass

class Abstract(abc.ABC):
    @abc.abstractmethod
    def hole(self): pass
    @scenario
    def unfinished(self, run): pass
"""


@pytest.mark.parametrize("arguments", [[], ["-n1"], ["--compile-only", ".", "--compile-shard=2/2"]], ids=str)
def test_a_scenario_that_cannot_run_is_refused_by_name(project, arguments):
    project.write("test_it.py", LOST, HEAD)
    ran = project.pytest(*arguments)
    assert (ran.status, ran.results["complete"]) == (2, False), ran.output
    assert re.findall(r"test_it.py:\d+: the scenario test_it/(\S+) cannot run", ran.output) == [
        *("TestCase/test_it", "TestCase/other", "TestBuilt/built", "Abstract/unfinished"),
        *("twice", "badly_wrapped", "cached", "looped", "dropped"),
    ]
    assert "Traceback" not in ran.output and "INTERNALERROR" not in ran.output


@pytest.mark.parametrize("arguments", [["test_it.py::test_ordinary"], ["-k", "ordinary"]], ids=str)
def test_a_scenario_that_is_not_selected_is_not_refused(project, arguments):
    project.write("test_it.py", LOST, HEAD)
    assert project.pytest(*arguments).status == 0


def test_a_base_that_cannot_run_by_itself_runs_in_its_subclass(project):
    project.write("base.py", LOST[LOST.index("class Abstract") :], HEAD + "import abc\n")
    project.write("test_it.py", "from base import Abstract\nclass TestWhole(Abstract):\n    hole = None")
    ran = project.command("list", ".")
    assert ran.status == 0 and "test_it/TestWhole/unfinished" in ran.output and "1 variants" in ran.output


def test_a_scenario_that_pytest_takes_for_an_imported_one_is_refused(project):
    project.write("presets.py", "def make():\n    return scenario(lambda run: None)", HEAD)
    project.write("test_it.py", "from presets import make\nmade = make()\nother = 1")
    ran = project.pytest("-o", "collect_imported_tests=false")
    assert ran.status == 2 and "test_it/made cannot run" in ran.output


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("s = scenario(functools.partial(lambda run, n: None, n=1))", "write a def"),
        ("@scenario\n@(lambda f: lambda *a: f(*a))\ndef s(run): pass", "must use functools.wraps"),
        ("@scenario\nasync def s(run): pass", "s is a generator or coroutine"),
    ],
)
def test_what_is_no_plain_function_is_refused_at_once(text, words):
    with pytest.raises(TypeError, match=words):
        exec(HEAD + text, {})


NAMED = """
def test_ordinary(): pass

@scenario
def a(run): pass

@scenario(modes="eager")
def broken(run): pass
"""


@pytest.mark.parametrize(
    "more", [[], ["--compile-shard=1/1"], ["-n1"], ["--compile-scenario=test_it/a"], ["--collect-only"]], ids=str
)
def test_a_name_that_matches_nothing_is_refused(project, more):
    project.write("test_it.py", NAMED, HEAD)
    ran = project.pytest("--compile-scenario=test_it/brokn", *more)
    assert (ran.status, ran.results["complete"]) == (2, False)
    assert "no scenario matches 'test_it/brokn'; did you mean 'test_it/broken'?" in ran.output


def test_a_name_with_no_cell_in_the_chosen_modes_is_refused(project):
    project.write("test_it.py", NAMED, HEAD)
    ran = project.command("run", ".", "--mode=aot", "--scenario=test_it/a", "--scenario=test_it/broken")
    assert ran.status == 2 and "'test_it/broken' has no cell in the chosen modes (aot)" in ran.output


@pytest.mark.parametrize("more", [["--compile-shard=1/2"], ["--compile-shard=1/2", "-n1"], ["--compile-scenario=a"]])
def test_an_empty_folder_is_refused(project, more):
    ran = project.pytest(*more)
    assert ran.status == 2 and "no scenario matches" in ran.output


@pytest.fixture
def package(project):
    project.write("shapes.py", "def double(x):\n    return x * 2")
    project.write("test_it.py", "import shapes, torch\ndef test_it():\n    shapes.double(torch.ones(2))")
    return project


REPLAY = ("--compile-replay=shapes", "--compile-mode=eager", "--compile-scenario=shapes.double")


def test_replay_refuses_a_name_that_it_did_not_record(package):
    ran = package.pytest(*REPLAY, "--compile-scenario=shapes.dubble", "-n1")
    assert ran.status == 2 and "no scenario matches 'shapes.dubble'; did you mean 'shapes.double'?" in ran.output


def shards(project, name, *arguments):
    for index in (1, 2):
        ran = project.pytest(f"--compile-shard={index}/2", *arguments, EXPECTTEST_ACCEPT="1")
        assert ran.status == 0, ran.output
        (project.folder / "out.json").rename(project.folder / f"{name}{index}")


def test_a_shard_stands_in_only_for_its_own_job(package):
    project = package
    shards(project, "replay", *REPLAY)
    project.write("test_it.py", NAMED.replace("def test_ordinary(): pass", ""), HEAD)
    shards(project, "both", "--compile-mode=eager,dynamo")  # the second has no dynamo cell
    shards(project, "empty", "--compile-mode=dynamo", "-n1")  # the second has no cell
    for name in ("replay", "both", "empty"):
        assert project.command("report", f"{name}1", f"{name}2").status == 0
    for files, words in [
        (["both1", "empty2"], "shard 2/2 is missing for eager"),
        (["both1", "both2", "replay1"], "shard 2/2 is missing for eager"),
        (["both1", "both2", "replay2"], "shard 1/2 is missing for eager"),
    ]:
        ran = project.command("report", *files)
        assert ran.status == 1 and words in ran.output, ran.output
