import json
import os
import signal
import uuid

import pytest
from harness import marked, wait_until

pytestmark = pytest.mark.cold

SCENARIO = """
@scenario
def adds(run):
    return run.compile(lambda x: x + 1)(torch.ones(2))
"""
DEATHS = {
    "segfault": ("crash", "SIGSEGV"),
    "abort": ("crash", "SIGABRT"),
    "exit_zero": ("crash", "exited with status 0"),
    "killed": ("crash", "SIGKILL"),
    "hang": ("timeout", "no answer in 8 s"),
}


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_death_costs_one_cell(project, workers):
    project.scenarios(SCENARIO)
    entry = 'scenarios = ["*"]\nmodes = ["faulty:abort"]\noutcome = "crash"\nmatch = "SIGABRT"\nreason = "Planted."'
    project.write("baselines/xfails/x.toml", f"[[xfail]]\n{entry}")
    modes, token = ",".join(f"faulty:{name}" for name in [*DEATHS, "honest"]), uuid.uuid4().hex
    ran = project.pytest(f"--compile-mode={modes}", "--compile-timeout=8", workers, MARK=token, EXPECTTEST_ACCEPT="1")
    assert "4 failed, 1 passed, 1 xfailed" in ran.output
    for name, (outcome, words) in DEATHS.items():
        cell = ran.cell("adds", f"faulty:{name}")
        assert cell["outcome"] == outcome and words in cell["message"]
        assert "faulty.py" in cell["traceback"] and "in adds" in cell["traceback"]
    assert marked(token) == []


@pytest.mark.parametrize(
    ("sign", "workers"),
    [(signal.SIGINT, "-n0"), (signal.SIGINT, "-n2"), (signal.SIGKILL, "-n0")],
)
def test_an_interrupted_run_keeps_its_results_and_leaves_no_process(project, sign, workers):
    project.scenarios(SCENARIO)
    token, path = uuid.uuid4().hex, project.folder / "out.json"
    run = project.start(
        "-m", "pytest", "--compile-mode=eager,faulty:hang", f"--compile-json={path}", workers, MARK=token
    )
    try:
        wait_until(lambda: any(process.info["name"] == "sleep" for process in marked(token)))
        wait_until(lambda: json.loads(path.read_text())["cells"])
        os.killpg(run.pid, sign)
        run.communicate(timeout=60)
        wait_until(lambda: not marked(token))
    finally:
        for process in marked(token):
            process.kill()
    results = json.loads(path.read_text())
    assert (results["complete"], [cell["mode"] for cell in results["cells"]]) == (False, ["eager"])


def test_nothing_that_ran_before_matters(project):
    project.scenarios(
        """
        CALLS = []

        def test_ordinary():
            torch.set_default_dtype(torch.float64)
            torch.ones(1 << 20, requires_grad=True).sum().backward()
            CALLS.append("test")

        @pytest.mark.parametrize("number", range(2))
        @scenario
        def leaks(run, number):
            assert CALLS == [] and torch.get_default_dtype() == torch.float32
            CALLS.append(number)
            run.compile(lambda x: x + 1)(torch.ones(2))
            torch.set_default_dtype(torch.float16)
        """
    )
    # Importing this starts OpenMP's threads, after which a fork would hang.
    project.scenarios(
        """
        torch.set_num_threads(2)
        torch.ones(1 << 20).sin()

        @scenario
        def after_threads(run):
            return run.compile(lambda x: x.sin())(torch.ones(1 << 20))
        """,
        "test_threads.py",
    )
    ran = project.pytest("--compile-mode=eager,aot", "--compile-timeout=60", EXPECTTEST_ACCEPT="1")
    assert "7 passed" in ran.output, ran.output


def test_without_fork(project):
    project.write("target.py", "import torch\ndef build(): return torch.nn.Linear(2, 2), (torch.ones(2),)")
    ran = project.command("check", "target.py:build", "--mode=aot,faulty:segfault", COMPILE_SUITE_NO_FORK="1")
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["pass", "crash"]


def test_cells_fork_from_a_warmed_compiler_where_tqdm_is_installed(project):
    backend = """
        import sys

        from compile_suite.execution import startup

        def backend(graph, inputs):
            assert "tqdm" in sys.modules and startup._warmed
            return graph
    """
    project.write("witness.py", backend)
    project.scenarios(SCENARIO)
    ran = project.pytest("--compile-mode=witness:backend")
    assert ran.cell("adds", "witness:backend")["outcome"] == "pass", ran.output
