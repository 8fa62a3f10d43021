"""Scripts as people write and start them, and as they end."""

import itertools

import pytest

from compile_suite.sources.script.budget import Budget

PLANTED = """
import torch

def compile(graph, inputs):
    for node in graph.graph.nodes:
        node.target = torch.sigmoid if node.target is torch.tanh else node.target
    graph.recompile()
    return graph.forward

def wrong_in_its_ninth_run(graph, inputs):
    def run(*args):
        RUNS.append(0)
        return [result + (len(RUNS) == 9) for result in graph(*args)]

    return run

def transposing(graph, inputs):
    return lambda *args: [result.T.contiguous().T for result in graph(*args)]

def aborting(graph, inputs):
    return lambda *args: __import__("os").abort()

def hanging(graph, inputs):
    __import__("time").sleep(600)

def failing(graph, inputs):
    if "cos" in graph.code:
        raise ValueError("no cosine")
    return graph

RUNS = []
"""


def script(project, text, *options, command=("train.py",)):
    project.write("planted.py", PLANTED)
    project.write("train.py", text, "import os, sys, torch, planted\n" * ("import torch" not in text))
    return project.command("script", "--json=out.json", *options, *command)


def cells(ran):
    return {(cell["scenario"].partition(" ")[0], cell["mode"]): cell for cell in ran.results["cells"]}


def test_a_script_that_dies_only_when_compiled_is_red_in_its_layer(project):
    text = """
        critic = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
        score = torch.compile(lambda x: critic(x), backend="aot_eager")
        x = torch.randn(5, 4, requires_grad=True)
        (slope,) = torch.autograd.grad(score(x).sum(), x, create_graph=True)
        ((slope.norm(dim=1) - 1) ** 2).mean().backward()
    """
    ran = script(project, text, "--mode=dynamo")
    assert ran.status == 1 and "first failing mode: aot" in ran.output, ran.output
    assert "call 1 backward number 2" in cells(ran)["<lambda>", "own"]["message"]
    assert cells(ran)["<lambda>", "dynamo"]["ok"]


def test_a_script_that_dies_outside_its_calls_is_red_if_eager_goes_on(project):
    text = """
        open("ran.log", "a").write("once")
        torch.compile(lambda x: x + 1, backend=planted.transposing)(torch.ones(2, 3)).view(-1)
    """
    ran = script(project, text)
    red = cells(ran)["train.py", "own"]
    assert ran.status == 1 and "goes on in eager, but when compiled it raises RuntimeError" in red["message"]
    assert red["message"].endswith("(train.py:4)") and red["beneath"] == {"dynamo": "pass", "aot": "pass"}
    assert (project.folder / "ran.log").read_text() == "once"


@pytest.mark.parametrize(
    ("backend", "options", "outcome"), [("aborting", [], "crash"), ("hanging", ["--timeout=6"], "timeout")]
)
def test_a_script_that_a_call_kills_or_holds_up_is_red(project, backend, options, outcome):
    ran = script(project, f"torch.compile(lambda x: x + 1, backend=planted.{backend})(torch.ones(2))", *options)
    assert ran.status == 1 and cells(ran)["<lambda>", "own"]["outcome"] == outcome, ran.output


@pytest.mark.parametrize("ending", ["sys.exit(3)", "step(torch.ones(2), torch.ones(3))"])
def test_the_calls_before_a_failure_of_its_own_are_checked(project, ending):
    text = f"""
        step = torch.compile(lambda x, y: x.tanh() + y, backend="eager")
        for _ in range(3):
            step(torch.randn(3), torch.randn(3))
        {ending}
    """
    ran = script(project, text)
    assert ran.status == 2 and "it fails in eager too" in ran.output and not ran.results["complete"], ran.output
    assert [cells(ran)["<lambda>", "own"][name] for name in ("outcome", "calls")] == ["pass", 3]


def test_each_call_is_made_in_each_mode_and_a_fault_of_one_run_stays_red(project):
    text = """
        def branches(x):
            return torch.tanh(x) if x.abs().max() > 2 else x * 2

        def once(x):
            return x * 2

        branches = torch.compile(branches, backend="eager")
        once = torch.compile(once, backend=planted.wrong_in_its_ninth_run)
        for step in range(40):
            branches(torch.full((3,), 3.0 if step == 30 else 1.0)), once(torch.ones(2))
    """
    found = cells(script(project, text, "--mode=planted:compile"))
    assert found["branches", "own"]["ok"] and found["once", "planted:compile"]["calls"] == 40
    assert [found["branches", "planted:compile"][name] for name in ("outcome", "call")] == ["mismatch", 31]
    assert [found["once", "own"][name] for name in ("outcome", "call")] == ["mismatch", 9]
    assert "does not fail when it is replayed" in found["once", "own"]["notes"][0]


def test_past_the_budget_the_last_call_and_a_new_graph_are_still_checked(project):
    text = """
        def step(x, wrong):
            return x + wrong * torch.compiler.is_compiling()

        def branches(x):
            return torch.tanh(x) if x.max() > 2 else x * 2

        sound = torch.compile(step, backend="eager")
        wrong_at_last = torch.compile(lambda *args: step(*args), backend="eager")
        branches = torch.compile(branches, backend=planted.compile)
        for number in range(1, 51):
            sound(torch.ones(2), torch.tensor(0)), wrong_at_last(torch.ones(2), torch.tensor(number // 50))
            branches(torch.full((2,), 3.0 if number == 21 else 1.0))
    """
    ran = script(project, text, "--budget=10")
    assert [cells(ran)[name, "own"]["call"] for name in ("<lambda>", "branches")] == [50, 21], ran.output
    assert "compared 14 of 50 calls" in ran.output


def test_a_budget_keeps_few_calls_and_spreads_its_checks():
    class Call:
        sequence, size = (), 0

    budget, due, dropped = Budget(100), [], 0
    for number in range(1, 10_001):
        call = Call()
        call.number = number
        is_due, others = budget.take(call)
        due, dropped = due + [number] * is_due, dropped + len(others)
    assert due[:100] == [*range(1, 101)] and len(due) < 200 and dropped == 10_000 - 5
    assert all(later - earlier <= later / 12 + 1 for earlier, later in itertools.pairwise(due))
    assert [call.number for call in budget.put_off] == [9999, 10_000]


@pytest.mark.cold
def test_a_module_with_relative_imports_and_the_settings_of_a_script(project):
    project.write("pkg/__init__.py", "")
    project.write("pkg/net.py", "def scaled(x, count):\n    return x @ x * count.item()")
    project.write(
        "pkg/train.py",
        """
        import os, sys
        os.environ["TORCHDYNAMO_CAPTURE_SCALAR_OUTPUTS"] = "1"
        import torch
        from .net import scaled

        assert sys.argv[0].endswith("train.py") and sys.argv[1:] == ["--lr", "1"]
        torch.backends.cuda.matmul.fp32_precision = "tf32"
        torch.compile(scaled, backend="eager")(torch.ones(2, 2), torch.tensor(2))
        """,
    )
    ran = project.command("script", "--json=out.json", "--mode=dynamo", "-m", "pkg.train", "--lr", "1")
    assert ran.status == 0 and "scaled at pkg/train.py:9" in ran.output and "graph break" not in ran.output, ran.output
    assert cells(ran)["scaled", "dynamo"]["rerun"] == "compile-suite script --mode=dynamo -m pkg.train ..."


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_the_calls_of_a_data_loaders_worker_are_checked(project, start):
    text = f"""
        augment = torch.compile(lambda x: torch.tanh(x), backend=planted.compile)

        class Data(torch.utils.data.Dataset):
            def __len__(self):
                return 4

            def __getitem__(self, index):
                return augment(torch.full((3,), float(index)))

        if __name__ == "__main__":
            list(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context="{start}"))
    """
    ran = script(project, text)
    assert ran.status == 1 and cells(ran)["<lambda>", "own"]["outcome"] == "mismatch", ran.output


def test_an_error_that_the_script_suppresses_is_a_fallback(project):
    text = """
        torch._dynamo.config.suppress_errors = True

        def step(x):
            x = x.sin()
            torch._dynamo.graph_break()
            return x.cos()

        torch.compile(step, backend=planted.failing)(torch.ones(2))
    """
    ran = script(project, text)
    assert ran.status == 1 and "since the backend raised ValueError: no cosine" in ran.output, ran.output


def test_rounding_is_judged_once_and_a_later_fault_is_still_red(project):
    text = """
        def in_float32(graph, inputs):
            return lambda *args: [it.bfloat16() for it in graph(*(arg.float() for arg in args))]

        def sums(x, y):
            return (x * y + x).cumsum(0) / 3

        torch.manual_seed(0)
        sound = torch.compile(sums, backend=in_float32)
        faulty = torch.compile(lambda x, y, z: sums(x, y) + z * torch.compiler.is_compiling(), backend=in_float32)
        for step in range(1, 21):
            x, y = torch.randn(2, 256, dtype=torch.bfloat16)
            sound(x, y), faulty(x, y, torch.tensor(float(step == 17)).bfloat16())
    """
    sound, faulty = map(cells(script(project, text)).get, [("sums", "own"), ("<lambda>", "own")])
    assert sound["ok"] and sound["notes"][0].startswith("accepted as rounding noise: 1 of the"), sound["notes"]
    assert (faulty["outcome"], faulty["call"]) == ("mismatch", 17)


def test_shrink_finds_the_line_that_a_scripts_own_backend_gets_wrong(project):
    text = """
        def fast(graph, inputs):
            return planted.compile(graph, inputs)

        class Net(torch.nn.Sequential):
            def forward(self, ids):
                return self[2](torch.tanh(self[1](self[0](ids))))

        model = Net(torch.nn.Embedding(16, 8), torch.nn.Linear(8, 8), torch.nn.Linear(8, 4))
        torch.compile(model.forward, backend=fast, fullgraph=True)(torch.randint(16, (2, 6)))
    """
    script(project, text)
    (project.folder / "out.json").rename(project.folder / "red.json")
    (project.folder / "out.json.private").rename(project.folder / "red.json.private")
    ran = project.command("shrink", "red.json", "--json=out.json")
    shrunk = ran.results["cells"][0]["shrunk"]
    assert shrunk["line"]["number"] == 8 and [it["name"] for it in shrunk["operators"]] == ["tanh"], ran.output
    assert shrunk["confirmed"]


def test_a_graph_break_in_a_library_names_the_users_line(project):
    project.write("site-packages/library.py", "def noisy(x):\n    x = x.sin()\n    print(end='')\n    return x.cos()")
    text = """
        sys.path.append(os.path.abspath("site-packages"))
        import library

        def step(x):
            return library.noisy(x) + 1

        torch.compile(step, backend="eager")(torch.ones(2))
    """
    assert "in noisy), reached from train.py:7" in script(project, text).output
