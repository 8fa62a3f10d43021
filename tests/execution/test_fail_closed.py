"""When the harness or its machine fails, nothing is green that was not checked."""

import pytest

KILLER = """
import os, signal, psutil

def kill(generations, marker="killed"):
    if not os.path.exists(marker):
        open(marker, "w").close()
        for ancestor in psutil.Process().parents()[:generations]:
            ancestor.send_signal(signal.SIGKILL)

def backend(graph, _):
    kill(1)
    return lambda *inputs: [out * 2 for out in graph(*inputs)]
"""
LIBRARY = """
import os, torch

if os.environ.get("SUBJECT_SUPPRESS"):
    import torch._dynamo
    torch._dynamo.config.suppress_errors = True

def a_zero(x):
    return x * 0

def z_sine(x, lock=None):
    return x.sin()
"""
LIBRARY_TEST = """
import os, threading, torch, lib

def test_all():
    lib.a_zero(torch.ones(3))
    lib.z_sine(torch.ones(512, 512), threading.Lock() if os.environ.get("SUBJECT_LOCKED") else None)
"""
# A limit on the size of a file fails a write as a full disk does, and needs no mount.
SMALL_FILES = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (1 << 19, 1 << 19))"


@pytest.fixture
def library(project):
    project.write("lib.py", LIBRARY)
    project.write("test_lib.py", LIBRARY_TEST)
    project.write("killer.py", KILLER)
    return project


@pytest.mark.cold
def test_a_killed_server_is_started_again(project):
    project.write("killer.py", KILLER)
    project.scenarios("""
        import killer

        @pytest.mark.parametrize("generations", [0, 1, 2])
        @scenario
        def kills(run, generations):
            killer.kill(generations, f"killed {generations}")

        @scenario
        def dies_with_it(run):
            if not os.path.exists("once"):
                killer.kill(1, "once")
                os.abort()

        @scenario
        def later(run):
            assert False, "this ran"
    """)
    ran = project.pytest("--compile-mode=eager", EXPECTTEST_ACCEPT="1")
    assert "1 failed, 4 passed" in ran.output, ran.output
    assert "this ran" in ran.cell("later", "eager")["message"]


@pytest.mark.cold
def test_a_killed_server_hides_no_miscompile_in_replay(library):
    ran = library.pytest("--compile-replay=lib", "--compile-mode=killer:backend", COMPILE_SUITE_WRITABLE=".")
    assert (library.folder / "killed").exists() and ran.status == 1
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["pass", "mismatch"]


def test_a_replay_that_checks_nothing_is_red(library):
    options = ("--compile-replay=lib", "--compile-mode=dynamo")
    library.write("small_files.py", SMALL_FILES)
    full = library.pytest(*options, "--compile-import=small_files")
    assert full.status == 1 and "cannot be saved" in full.cell("z_sine", "dynamo")["message"]
    assert library.command("report", "out.json").status == 1
    suppressed = library.pytest(*options, SUBJECT_SUPPRESS="1")
    assert suppressed.status == 1 and "suppress_errors" in suppressed.cell("z_sine", "dynamo")["message"]
    assert library.pytest(*options, EXPECTTEST_ACCEPT="1").status == 0
    lost = library.pytest(*options, SUBJECT_LOCKED="1")
    assert lost.status == 1 and "could be checked" in lost.cell("z_sine", "dynamo")["verdict"]


def test_replay_measures_the_layers_beneath_a_failure(project):
    project.write("lib.py", "import torch\ndef f(x): return x + 1 + torch.compiler.is_compiling()")
    project.write("test_lib.py", "import torch, lib\ndef test_f(): lib.f(torch.ones(3))")
    ran = project.pytest("--compile-replay=lib", "--compile-mode=aot")
    assert "first failing mode: dynamo" in ran.output and "first failing mode: aot" not in ran.output
    assert "first failing mode: dynamo" in project.command("report", "out.json").output


def test_replay_keeps_an_optimizers_attributes_and_ignores_dynamos_key(project):
    optimizer = """
        import torch

        class Scaling(torch.optim.Optimizer):
            def __init__(self, params):
                super().__init__(params, {})
                self.factor = 0.5

            @torch.no_grad()
            def step(self):
                for group in self.param_groups:
                    group["steps"] = group.get("steps", 0) + 1
                    group["params"][0].mul_(self.factor)
    """
    project.write("lib.py", optimizer)
    project.write("test_lib.py", "import torch, lib\ndef test_it(): lib.Scaling([torch.ones(3)]).step()")
    ran = project.pytest("--compile-replay=lib", "--compile-mode=aot")
    assert (ran.status, ran.cell("Scaling.step", "aot")["outcome"]) == (0, "pass"), ran.output


@pytest.fixture(scope="module")
def awkward(shared_project):
    shared_project.scenarios("""
        import threading
        from concurrent.futures import ThreadPoolExecutor

        @pytest.fixture(params=["a", "b"])
        def variant(request, monkeypatch):
            monkeypatch.setenv("VARIANT", request.param)

        @scenario
        def by_variant(run, variant):
            if os.environ["VARIANT"] == "a":
                pytest.skip("a is not installed")
            assert False, "b ran"

        @pytest.fixture
        def shift(request, monkeypatch):
            monkeypatch.setenv("SHIFT", str(len(request.node.name)))

        @scenario
        def by_cell(run, shift):
            shift = int(os.environ["SHIFT"])
            run.compile(lambda x: x + shift)(torch.ones(2))

        @pytest.fixture
        def no_flag(monkeypatch):
            monkeypatch.delenv("SUBJECT_FLAG")

        @scenario
        def unset(run, no_flag):
            assert "SUBJECT_FLAG" not in os.environ
            run.compile(torch.sin)(torch.ones(2))

        @scenario
        def closes_stdout(run):
            sys.stdout.close()

        @scenario(timeout=5)
        def slow(run):
            time.sleep(2.6)

        @scenario
        def threads(run):
            both = threading.Barrier(2, timeout=2)
            region = run.compile(torch.compiler.disable(lambda: both.wait()))
            with ThreadPoolExecutor(2) as pool:
                for future in [pool.submit(region), pool.submit(region)]:
                    future.exception()

        @scenario
        def lock(run):
            run.observe(lock=threading.Lock())
            run.compile(torch.sin)(torch.ones(2))
    """)
    return shared_project.pytest("--compile-mode=eager,dynamo", SUBJECT_FLAG="1", EXPECTTEST_ACCEPT="1")


def test_a_reference_is_shared_only_in_the_same_surroundings(awkward):
    assert awkward.cell("by_variant[a]", "dynamo")["outcome"] == "skip"
    assert "b ran" in awkward.cell("by_variant[b]", "dynamo")["message"]
    assert awkward.cell("by_cell", "dynamo")["outcome"] == "pass"


@pytest.mark.parametrize(("name", "mode"), [("unset", "dynamo"), ("closes_stdout", "eager"), ("slow", "eager")])
def test_an_awkward_but_correct_scenario_passes(awkward, name, mode):
    assert awkward.cell(name, mode)["outcome"] == "pass"


def test_overlapping_calls_are_refused(awkward):
    cell = awkward.cell("threads", "dynamo")
    assert (cell["outcome"], cell["ok"]) == ("invalid", False) and "two threads" in cell["message"]


def test_what_is_not_compared_is_in_the_terminal(awkward):
    assert "test_it/lock: not compared: lock, since" in awkward.output
