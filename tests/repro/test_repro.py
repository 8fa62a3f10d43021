import pytest
from harness import result, results_file

SCENARIOS = """
from helper import GAIN

def unused():
    return pytest.approx(1)

@pytest.mark.parametrize(("dtype", "shape"), [(torch.float32, (2, 2))], ids=["../x"])
@scenario(rtol=1e-5)
def scaled(run, dtype, shape):
    weight = torch.randn(shape, dtype=dtype, requires_grad=True)
    run.compile(lambda x: x * weight * GAIN)(torch.randn(shape)).backward(torch.randn(shape))
    run.observe(state={"weight": weight})
"""
TARGET = """
import torch

def step(x, weight):
    return x * weight

def build():
    return step, (torch.tensor([[0.0, 1.0], [-2.0, 3.0]]), torch.rand(2, 2, requires_grad=True))
"""
AS_A_SCENARIO = """
import target

@scenario(strict=True)
def steps(run):
    step, (x, weight) = target.build()
    run.compile(step)(x, weight).backward(torch.randn(2, 2))
    run.observe(weight=weight)
"""
FAULTS = ["state", "gradient", "grad_mode", "error", "backward_error", "segfault"]  # each is reached in its own way
FACTS = ["value", "nonfinite", "dtype", "layout", "requires_grad", "structure", "stride", "signed_zero"]
BLOCKED = "raise ImportError('a repro script must not need this')"


def test_a_scenario_becomes_a_script_that_fails_until_the_fault_is_gone(project):
    project.write("helper.py", "GAIN = 3")
    project.write("backend.py", "from faulty import gradient as compiler")
    project.scenarios(SCENARIOS)
    project.pytest("--compile-mode=backend:compiler")
    ran = project.command("repro", "out.json", "--out=repro")
    assert ran.status == 0, ran.output
    (script,) = (project.folder / "repro").glob("*.py")
    assert "state['weight'].grad" in script.with_suffix(".md").read_text()
    for module in ("pytest", "compile_suite"):
        project.write(f"repro/{module}.py", BLOCKED)
    by_hand = project.python(script)
    assert by_hand.status == 1 and "Tensor-likes are not close" in by_hand.output
    assert len(script.read_text().splitlines()) <= 150
    project.write("backend.py", "from faulty import honest as compiler")
    assert project.python(script).status == 0
    ran = project.command("repro", "out.json", "--out=repro")
    assert ran.status == 1 and "does not show the failure here" in ran.output
    project.write("helper.py", "raise ValueError")  # an error of its own must not pass for the failure
    assert (
        "it fails with nothing compiled too (ValueError)" in project.command("repro", "out.json", "--out=repro").output
    )


@pytest.mark.parametrize("source", ["check", "scenario"])
def test_every_kind_of_difference_has_a_short_script_that_shows_it(project, source):
    project.write("target.py", TARGET)
    project.scenarios(AS_A_SCENARIO)
    faults = FAULTS + FACTS * (source == "check")
    modes = ",".join(f"faulty:{name}" for name in faults)
    if source == "check":
        project.command("check", "target.py:build", "--strict", f"--mode={modes}")
    else:
        project.pytest(f"--compile-mode={modes}")
    ran = project.command("repro", "out.json", "--out=repro")
    assert f"{len(faults)} of {len(faults)} failing cells confirmed" in ran.output, ran.output
    lengths = [len(script.read_text().splitlines()) for script in project.folder.glob("repro/*.py")]
    assert max(lengths) <= (130 if source == "check" else 160)


def test_the_names_of_a_scenario_and_of_its_script_stay_apart(project):
    project.scenarios("""
        compiler, Seen, numbers_of, random = 2, 3, 4, 5

        @scenario
        def main(run):
            run.compile(lambda x: x * compiler * Seen * numbers_of * random)(torch.ones(2, 2))
    """)
    project.pytest("--compile-mode=faulty:value")
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output


def test_a_script_sets_attributes_through_a_region(project):
    project.scenarios("""
        @scenario
        def switched_off(run):
            dropout = run.compile(torch.nn.Dropout(1.0))
            dropout.p = 0.0
            run.compile(lambda x: x * 2)(dropout(torch.ones(2, 2)))
    """)
    project.pytest("--compile-mode=faulty:value")  # it scales, so a script that kept p = 1 would see zeros agree
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repro").output


def test_the_script_of_a_hang_ends_with_its_stack(project):
    project.write("backend.py", "def spins(graph, inputs):\n    while True: pass")
    project.write("target.py", "import torch\ndef build(): return lambda x: x + 1, (torch.ones(2),)")
    project.command("check", "target.py:build", "--mode=backend:spins", "--timeout=5")
    ran = project.command("repro", "out.json", "--out=repro")
    assert "1 of 1 failing cell confirmed" in ran.output
    assert "in spins" in next(project.folder.glob("repro/*.md")).read_text()


def test_bisect_names_the_part_of_inductor(project):
    project.write(
        "target.py",
        """
        import torch
        from torch._inductor import config

        def planted(graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.sin.default):
                node.target = torch.ops.aten.cos.default

        config.post_grad_custom_post_pass = planted

        def build():
            return lambda x: x.sin(), (torch.randn(4),)
        """,
    )
    project.command("check", "target.py:build", "--mode=inductor")
    ran = project.command("repro", "out.json", "--out=repro", "--bisect")
    assert "bisected to inductor, post_grad_passes, post_grad_custom_post_pass" in ran.output


@pytest.mark.parametrize("origin", [{}, {"arguments": 3}])
def test_a_cell_of_unknown_origin_is_said_to_have_no_script(project, origin):
    results_file(project.folder / "r.json", result(outcome="error", origin=origin))
    ran = project.command("repro", "r.json", "--out=repro")
    assert ran.status == 1
    assert "no script: the results file does not say" in ran.output
