"""Each outcome and verdict, from real pytest runs with and without xdist."""

import shlex
from xml.etree import ElementTree

import pytest
from harness import Project

SCENARIOS = """
def only_when_compiled(x):
    return x + int(torch.compiler.is_compiling())

def raises_when_compiled(x):
    if torch.compiler.is_compiling():
        return x.view(7)
    return x

@scenario(fake=True)
def agrees(run, tmp_path):
    assert tmp_path.is_dir()
    layer = run.compile(torch.nn.Linear(2, 2))
    layer(torch.ones(2)).sum().backward()
    run.observe(gradient=layer.weight.grad)

@pytest.mark.parametrize("function", [lambda x: x.sin()], ids=["lambda"])
@scenario
def takes_parameters(run, function):
    inner = run.compile(function)
    return run.compile(lambda x: inner(x) * 2)(torch.ones(2))

class TestGroup:
    @scenario
    def in_a_class(self, run):
        return run.compile(lambda x: x + 1)(torch.ones(2))

@scenario
def sparse(run):
    return run.compile(lambda x: x * 2)(torch.ones(2).to_sparse())

@scenario
def storm(run):
    named = run.compile(lambda x, name: x + len(name))
    return [named(torch.ones(2), "x" * size) for size in range(12)]

@scenario(ops="mm")
def escapes(run):
    return run.compile(lambda x: torch.compiler.disable(torch.mm)(x, x) + 1)(torch.ones(2, 2))

@scenario
def differs(run):
    print("said by the scenario")
    run.compile(only_when_compiled)(torch.ones(2))

@scenario
def breaks(run):
    run.compile(raises_when_compiled)(torch.ones(2))

@scenario
def known(run):
    run.compile(only_when_compiled)(torch.ones(2))

@scenario
def known_for_another_reason(run):
    run.compile(raises_when_compiled)(torch.ones(2))

@scenario
def fixed(run):
    run.compile(lambda x: x + 1)(torch.ones(2))

@pytest.mark.xfail(reason="pytest's own mark")
@scenario(modes="dynamo")
def marked(run):
    run.compile(only_when_compiled)(torch.ones(2))

@pytest.mark.skip(reason="pytest's own skip")
@scenario
def skipped(run):
    raise AssertionError

@scenario(memory_gib=10**6)
def too_large(run):
    raise AssertionError

@scenario
def wrong_in_eager(run):
    total = run.compile(lambda x: x.sum())(torch.ones(2)).item()
    assert total == 3

@scenario
def unrepeatable(run):
    return run.compile(lambda x: x + 1)(torch.tensor(list(os.urandom(16))))

@scenario
def differs_by_process(run):
    return run.compile(lambda x: x + 1)(torch.tensor(os.getpid()))

@scenario
def hides_errors(run):
    torch._dynamo.config.suppress_errors = True
    run.compile(lambda x: x + 1)(torch.ones(2))

@scenario
def changes_stance(run):
    with torch.compiler.set_stance("force_eager"):
        run.compile(lambda x: x + 1)(torch.ones(2))

@scenario
def expects_an_error(run):
    with run.raises(IndexError, match="out of bounds"):
        run.compile(lambda x, index: x[index])(torch.ones(2), torch.tensor([5]))

@scenario
def compiler_failure_is_not_the_error(run):
    @run.compile(fullgraph=True)
    def refuses(x):
        torch._dynamo.graph_break()
        raise RuntimeError
    with run.raises(RuntimeError):
        refuses(torch.ones(2))

@scenario(fake=True)
def reads_values(run):
    return run.compile(lambda x: x.numpy())(torch.ones(2))
"""
XFAILS = """
[[xfail]]
scenarios = ["test_it/known*", "test_it/fixed"]
modes = ["dynamo"]
outcome = "mismatch"
match = "value at call 1"
reason = "Planted."
"""
OTHER_PLUGIN = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        with open("seen.txt", "a") as seen:
            print(item.name, report.outcome, file=seen)
    return report
"""
EXPECTED = {
    "agrees": ("pass", True, ""),
    "takes_parameters[lambda]": ("pass", True, ""),
    "TestGroup/in_a_class": ("pass", True, ""),
    "expects_an_error": ("pass", True, ""),
    "sparse": ("fallback", True, "no graph"),
    "storm": ("fallback", True, "recompile limit"),
    "escapes": ("fallback", False, "aten::mm must reach the backend"),
    "differs": ("mismatch", False, "eager 1, dynamo 2"),
    "breaks": ("error", False, "invalid for input of size 2"),
    "known": ("mismatch", True, "known failure"),
    "known_for_another_reason": ("error", False, "another reason"),
    "fixed": ("pass", False, "unexpected pass: delete or narrow the xfail entry at"),
    "marked": ("mismatch", True, ""),
    "skipped": ("skip", True, "pytest's own skip"),
    "too_large": ("skip", True, "GiB free"),
    "wrong_in_eager": ("invalid", False, "assert 2.0 == 3"),
    "unrepeatable": ("invalid", False, "cannot be repeated"),
    "differs_by_process": ("invalid", False, "cannot be repeated"),
    "hides_errors": ("invalid", False, "suppress_errors"),
    "changes_stance": ("invalid", False, "force_eager"),
    "compiler_failure_is_not_the_error": ("mismatch", False, "compiler_failure"),
}


@pytest.fixture(scope="module", params=["-n0", "-n2"])
def ran(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    project.scenarios(SCENARIOS)
    project.write("baselines/xfails/known.toml", XFAILS)
    project.write("conftest.py", OTHER_PLUGIN)
    ran = project.pytest("--compile-mode=dynamo,fake", "--junitxml=junit.xml", request.param, EXPECTTEST_ACCEPT="1")
    ran.project = project
    return ran


@pytest.mark.parametrize("name", EXPECTED)
def test_outcome_and_verdict(ran, name):
    outcome, ok, words = EXPECTED[name]
    cell = ran.cell(f"test_it/{name}", "dynamo")
    assert (cell["outcome"], cell["ok"]) == (outcome, ok), cell
    assert words in cell["message"] + cell["verdict"]


def test_fake_runs_where_a_scenario_opts_in(ran):
    fake = {name: outcome for (name, mode), (outcome, _) in ran.outcomes.items() if mode == "fake"}
    assert fake == {"test_it/agrees": "pass", "test_it/reads_values": "error"}


def test_proof_of_compilation(ran):
    assert (ran.cell("/sparse", "dynamo")["graphs"], ran.cell("/sparse", "dynamo")["escaped_ops"]) == (0, ["aten::mul"])
    assert (ran.cell("/agrees", "dynamo")["graphs"], ran.cell("/agrees", "dynamo")["escaped_ops"]) == (1, [])
    assert len(ran.cell("/storm", "dynamo")["recompiles"]) == 7


def test_pytest_reports_what_the_verdicts_say(ran):
    red = sum(not cell["ok"] for cell in ran.results["cells"])
    suite = ElementTree.parse(ran.project.folder / "junit.xml").find("testsuite")
    assert (ran.status, int(suite.get("failures")), int(suite.get("skipped"))) == (1, red, 4)
    for words in (
        "said by the scenario",
        "in raises_when_compiled",
        "2 fallback",
        "first failing mode: dynamo",
        "[[xfail]]",
    ):
        assert words in ran.output
    assert not (ran.project.folder / "baselines/test_it/differs.expect").exists()


def test_another_plugin_sees_the_verdict_where_the_test_ran(ran):
    seen = (ran.project.folder / "seen.txt").read_text().splitlines()
    assert {"agrees[cpu-dynamo] passed", "differs[cpu-dynamo] failed", "known[cpu-dynamo] skipped"} <= {*seen}


def test_the_rerun_command_runs_that_cell(ran):
    again = ran.project.pytest(*shlex.split(ran.cell("/differs", "dynamo")["rerun"])[1:])
    assert again.outcomes == {("test_it/differs", "dynamo"): ("mismatch", False)}


def test_only_cuda_graphs_may_overwrite_an_earlier_output(project):
    project.scenarios("""
        @pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
        @scenario
        def twice(run, mode):
            double = run.compile(lambda x: x * 2, mode=mode)
            kept = [double(torch.ones(2)), double(torch.zeros(2))]
            del kept
    """)
    backend = "faulty:reuses_its_output"
    ran = project.pytest(f"--compile-mode={backend}")
    assert ran.cell("[default]", backend)["message"].startswith("alias at call 2")
    assert ran.cell("[reduce-overhead]", backend)["outcome"] == "pass"
