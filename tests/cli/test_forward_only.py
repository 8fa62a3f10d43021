"""``--forward-only`` makes the usual calls without gradients, and no others."""

TARGETS = """
import torch
from torch._dynamo.backends.common import aot_autograd

def no_backward(graph, inputs):
    raise NotImplementedError("this chip only serves")

serving = aot_autograd(fw_compiler=lambda graph, _: graph, bw_compiler=no_backward)

def model():
    return torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU()).eval(), (torch.randn(4, 8),)

def wrong():
    layer = torch.nn.Linear(8, 8)
    return lambda x: layer(x) + (torch.compiler.is_compiling() and not torch.is_grad_enabled()), (torch.randn(4, 8),)

def trains():
    return lambda x: x.sum().backward(), (torch.randn(4, requires_grad=True),)
"""


def test_a_model_is_checked_for_serving_alone(project):
    project.write("t.py", TARGETS)
    assert project.command("check", "t.py:model", "--mode=t:serving").status == 1
    ran = project.command("check", "t.py:model", "--mode=eager,t:serving", "--forward-only", "--vary=dynamic")
    assert ran.status == 0 and "t.py:model on cpu, forward only: pass" in ran.output
    assert [(it["variation"], it["calls"], it["backwards"], it["recompiles"]) for it in ran.results["cells"]] == [
        ("forward", 2, 0, []),
        ("forward", 2, 0, []),
        ("forward_dynamic", 2, 0, []),
    ]


def test_what_is_wrong_or_unchecked_without_gradients_is_red(project):
    project.write("t.py", TARGETS)
    ran = project.command("check", "t.py:wrong", "t.py:trains", "--mode=dynamo", "--forward-only")
    wrong, trains = (ran.cell(name, "dynamo") for name in ("wrong", "trains"))
    assert (wrong["outcome"], wrong["ok"], trains["ok"]) == ("mismatch", False, False)
    assert "--forward-only" in wrong["rerun"] and "forward-only does not apply" in trains["message"]
    refused = project.command("check", "t.py:model", "--forward-only", "--vary=backward")
    assert refused.status == 2 and "needs the gradients" in refused.output


def test_scenarios_get_baselines_of_their_own(project):
    project.scenarios("""
        @scenario(modes="aot")
        def serves(run):
            run.compile(torch.nn.Linear(2, 2))(torch.ones(2))
    """)
    assert project.pytest(EXPECTTEST_ACCEPT="1").status == 0
    assert project.pytest("--compile-forward-only", EXPECTTEST_ACCEPT="1").status == 0
    assert [project.pytest(*flags).status for flags in ([], ["--compile-forward-only"])] == [0, 0]
    (text,) = project.baselines().values()
    assert b"[aot]" in text and b"[aot+forward]" in text
