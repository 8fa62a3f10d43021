import sys

import pytest

TARGET = """
import torch
from sibling import SIZE

LOG = []


def build():
    LOG.append("built")
    weight = torch.randn(SIZE, SIZE, requires_grad=True)

    def layer(rows, log):
        return (rows @ weight).relu()

    return layer, (torch.randn(SIZE, SIZE), LOG)


def derived():
    return torch.compile(torch.nn.Tanh()), (torch.randn(SIZE, SIZE, requires_grad=True) * 2,)


def raising():
    return lambda table, index: table[index], (torch.ones(2), torch.tensor([5]))
"""
KINDS = [
    "alias",
    "attached",
    "backward_error",
    "device",
    "dtype",
    "error",
    "gradient",
    "layout",
    "nonfinite",
    "python_state",
    "requires_grad",
    "shape",
    "state",
    "structure",
    "value",
]
NOTES = ["signed_zero", "stride"]


def modes(*names):
    return "--mode=" + ",".join(f"faulty:{name}" for name in names)


@pytest.fixture(scope="module")
def target(shared_project):
    shared_project.write("mödel dir/sibling.py", "SIZE = 4")
    shared_project.write("mödel dir/target.py", TARGET)
    return "mödel dir/target.py"


@pytest.fixture(scope="module")
def planted(shared_project, target):
    return shared_project.command("check", f"{target}:build", modes(*KINDS, *NOTES, "honest", "grad_mode"))


@pytest.mark.parametrize("kind", KINDS)
def test_each_planted_fault_is_reported_as_its_kind(planted, kind):
    cell = planted.cell(":build", f"faulty:{kind}")
    assert cell["differences"][0]["kind"] == kind
    assert (cell["outcome"], cell["ok"]) == ("error" if "error" in kind else "mismatch", False)


def test_places_and_exit_status(planted, target):
    assert planted.status == 1
    assert planted.cell(f"{target}:build", "faulty:honest")["outcome"] == "pass"
    assert (
        "gradient at call 1 backward, captured['weight'].grad" in planted.cell(":build", "faulty:gradient")["message"]
    )
    assert "torch.get_default_dtype()" in planted.cell(":build", "faulty:grad_mode")["message"]


def test_a_compiled_module_with_an_argument_that_is_no_leaf(shared_project, target):
    ran = shared_project.command("check", f"{target}:derived", modes("honest", "gradient"))
    assert ran.cell(":derived", "faulty:honest")["outcome"] == "pass"
    assert ran.cell(":derived", "faulty:gradient")["message"].startswith("gradient at call 1 backward, leaves[0].grad")


def test_notes_are_red_only_under_strict(shared_project, planted, target):
    strict = shared_project.command("check", f"{target}:build", modes(*NOTES), "--strict")
    for kind in NOTES:
        for ran, outcome in ((planted, "pass"), (strict, "mismatch")):
            cell = ran.cell(":build", f"faulty:{kind}")
            assert (cell["outcome"], cell["differences"][0]["kind"]) == (outcome, kind)


def test_errors_must_be_the_ones_that_eager_raises(shared_project, target):
    ran = shared_project.command(
        "check", f"{target}:raising", modes("swallows", "raises_another", "cannot_compile", "honest")
    )
    found = {mode: ran.cell(":raising", f"faulty:{mode}") for mode in ("swallows", "raises_another", "cannot_compile")}
    assert [cell["differences"][0]["kind"] for cell in found.values()] == [
        "swallowed_error",
        "error_type",
        "compiler_failure",
    ]
    assert {cell["outcome"] for cell in found.values()} == {"mismatch"}
    assert ran.cell(":raising", "faulty:honest")["outcome"] == "invalid"


def test_breaks_recompiles_and_escapes_are_printed(project):
    project.write("pkg/__init__.py", "")
    project.write(
        "pkg/model.py",
        """\
        import time
        import torch

        def step(x, name):
            x = x.sin()
            if x.sum().item() > 9:
                pass
            return x.cos(), name

        def build():
            return step, [(torch.ones(2), "a"), (torch.ones(2, 2), "a")]

        def sparse():
            return torch.neg, (torch.ones(2).to_sparse(),)

        def stamped():
            built = time.time_ns()
            return lambda x: x + (built > 0), (torch.ones(2),)
        """,
    )
    ran = project.command("check", "pkg.model:build", "pkg.model:stamped", "--mode=dynamo")
    assert ran.status == 0, ran.output
    for words in ("graph break: ", "model.py:6", "recompile: step: ", "aten::item", "captured['built'] differs"):
        assert words in ran.output
    ran = project.command("check", "pkg.model:build", "pkg.model:sparse", "--mode=dynamo", "--fullgraph")
    assert [cell["outcome"] for cell in ran.results["cells"]] == ["error", "error"]


BAD_INPUT = {
    "absent.py:build": (None, "no such file"),
    "colon.py": (None, "FILE.py:FUNCTION"),
    "no.such.module:build": (None, "No module named 'no'"),
    "function.py:build": ("x = 1", "has no function 'build'"),
    "syntax.py:build": ("\ndef build(:", "syntax.py:2: SyntaxError"),
    "imports.py:build": ("import nonesuch", "No module named 'nonesuch'"),
    "exits.py:build": ("import sys; sys.exit(0)", "calls sys.exit(0)"),
    "exits_later.py:build": ("import sys\ndef build(): sys.exit(0)", "build() calls sys.exit(0)"),
    "reads.py:build": ("def build(): input()", "reads stdin"),
    "single.py:build": ("def build(): return abs", "must return (callable, args)"),
    "swapped.py:build": ("def build(): return (1,), abs", "in place of the callable"),
    "bare.py:build": ("def build(): return abs, [1]", "a list of tuples"),
    "none.py:build": ("def build(): return abs, []", "an empty list"),
    "keys.py:build": ("def build(): return abs, {1: 2}", "keys are not all strings"),
    "uneven.py:build": ("def build(): return abs, [(1,)], [{}, {}]", "args for 1 calls and kwargs for 2"),
}


def test_bad_input_gets_one_line_and_the_rest_still_runs(project):
    for target, (source, _) in BAD_INPUT.items():
        if source:
            project.write(target.partition(":")[0], source)
    project.write("good.py", "def build(): return abs, (-1,)")
    ran = project.command("check", *BAD_INPUT, "good.py:build", "--mode=eager")
    assert ran.status == 2
    assert "Traceback" not in ran.output
    for target, (_, cause) in BAD_INPUT.items():
        (line,) = [line for line in ran.output.splitlines() if line.startswith(f"compile-suite: {target}:")]
        assert cause in line
    assert ran.cell("good.py:build", "eager")["ok"]


def test_keywords_a_process_group_and_a_tolerance(project):
    project.write(
        "model.py",
        """
        import os, torch, torch.distributed as dist

        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x).relu()

        def keywords():
            return Net(4, 4), {"x": torch.randn(2, 4)}

        def distributed():
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
            return torch.nn.parallel.DistributedDataParallel(Net(4, 4)), (torch.randn(2, 4),)
        """,
    )
    targets = ["model.py:keywords"] + ["model.py:distributed"] * (sys.platform == "linux")
    ran = project.command("check", *targets, "--mode=aot,faulty:value,faulty:offset", "--rtol=0.01", "--atol=1e-4")
    for target in targets:  # one backend is 0.1% off, and the other adds 0.05
        outcomes = [ran.cell(target, mode)["outcome"] for mode in ("aot", "faulty:value", "faulty:offset")]
        assert outcomes == ["pass", "pass", "mismatch"]
    assert "--rtol=0.01 --atol=1e-4" in ran.cell(targets[0], "aot")["rerun"]
