"""``check --ranks`` and ``@scenario(ranks=...)``."""

import re
import uuid
from pathlib import Path

import pytest
from harness import marked

TARGETS = Path(__file__).with_name("targets.py")
LINE = f"targets.py:{TARGETS.read_text().splitlines().index('    dist.all_reduce(y, dist.ReduceOp.MAX)') + 1}"


def check(project, names, *arguments, **variables):
    return project.command(
        "check", "--ranks=2", *(f"{TARGETS}:{name}" for name in names.split()), *arguments, **variables
    )


def test_sound_programs_pass_with_their_wrappers_on(project):
    ran = check(project, "ddp fsdp tensor_parallel dtensors reduces branches", "--mode=aot")
    assert ran.status == 0, ran.output
    assert {(cell["ranks"], cell["calls"]) for cell in ran.results["cells"]} == {(2, 2)}
    assert ran.cell("dtensors", "aot")["backwards"] == 2
    unlike = [cell["scenario"] for cell in ran.results["cells"] if "different graphs" in str(cell["notes"])]
    assert unlike == [f"{TARGETS}:branches"]


def test_rounding_is_followed_through_a_reduction(project):
    ran = check(project, "ddp", "--mode=inductor")
    assert ran.status == 0 and ran.cell("ddp", "inductor")["excuses"] == ["rounding noise"], ran.output


def test_a_fault_on_one_rank_names_it_and_gets_a_script(project):
    ran = check(project, "ddp", "--mode=split:value_on_second_rank,split:gradient_on_second_rank")
    value, gradient = (ran.cell("ddp", f"split:{it}_on_second_rank")["differences"][0] for it in ("value", "gradient"))
    assert (value["kind"], value["ranks"]) == ("value", [1]) and "value at call 1 on rank 1, out" in ran.output
    assert (gradient["kind"], gradient["ranks"]) == ("gradient", [0, 1])  # the reduction has spread it
    assert "2 of 2 failing cells confirmed" in project.command("repro", "out.json", "--out=repros").output
    script = min((project.folder / "repros").glob("*value*.py"))
    assert "torchrun --nproc-per-node=2" in project.python(script).output
    meeting = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={project.folder}/store"]
    under = project.python("-m", "torch.distributed.run", "--nproc-per-node=2", *meeting, script)
    assert under.status == 1 and "Tensor-likes are not close" in under.output


@pytest.mark.parametrize(
    ("target", "backend", "kind", "words"),
    [
        ("reduces_the_same", "loses_all_reduce", "collective", "eager ['all_reduce on ranks 0, 1: elements']"),
        ("reduces_the_same", "doubles_all_reduce", "collective", "eager 4, split:doubles_all_reduce 8"),
        ("reduces_alone", "uses_the_whole_world", "collective", "all_reduce on ranks 0, 1"),
        ("partial", "calls_a_shard_a_replica", "placement", "eager Partial(sum) on ranks [0, 1]"),
        ("ddp", "raises_on_second_rank", "error", "error at call 1 on rank 1: eager returns"),
    ],
)
def test_what_no_value_shows(project, target, backend, kind, words):
    cell = check(project, target, f"--mode=split:{backend}").cell(target, f"split:{backend}")
    assert not cell["ok"] and {it["kind"] for it in cell["differences"] if it["red"]} >= {kind}
    assert cell["signature"]["kind"] == kind and words in cell["message"] and "by peer" not in str(cell["differences"])


def test_a_hang_names_the_ranks_the_collective_and_the_line(project):
    cell = check(project, "reduces", "--mode=split:loses_it_on_second_rank").results["cells"][0]
    assert (cell["outcome"], cell["beneath"]["dynamo"]) == ("timeout", "pass")
    waiting = rf"the ranks hang: rank 0 is waiting in all_reduce on ranks 0, 1, at \S*{LINE}; rank 1 is at the end"
    assert re.fullmatch(waiting, cell["message"])


def test_a_rank_that_dies_or_sleeps_leaves_no_process(project):
    backends, token = "split:dies_on_second_rank,split:sleeps_on_second_rank", uuid.uuid4().hex
    ran = check(project, "reduces", f"--mode={backends}", "--timeout=12", MARK=token)
    died, slept = ran.results["cells"]
    assert died["outcome"] == "crash" and died["message"].startswith("on rank 1, the process was killed by SIGSEGV")
    assert slept["outcome"] == "timeout" and f"{LINE}; rank 1 is in no collective, at " in slept["message"]
    assert not marked(token)


def test_an_error_of_the_program_on_one_rank_is_not_the_compilers(project):
    cell = check(project, "raises_on_second_rank", "--mode=eager").results["cells"][0]
    assert cell["outcome"] == "invalid" and "AttributeError" in cell["message"] and "(on rank 1)" in cell["message"]


def test_shrink_first_tries_one_rank(project):
    project.write(
        "model.py",
        """
        import torch

        def step(x):
            y = x.cos()
            return y.sin() + 1

        def build():
            return step, (torch.randn(4) + torch.distributed.get_rank(),)
        """,
    )
    ran = project.command("shrink", "model.py:build", "--ranks=2", "--mode=split:wrong_sine")
    assert "it fails alike on one rank" in ran.output and "model.py:6, in step" in ran.output, ran.output
    ran = project.command("shrink", "model.py:build", "--ranks=2", "--mode=split:value_on_second_rank")
    assert ran.status == 1 and "it needs several ranks" in ran.output and "compile-suite repro" in ran.output


def test_scenarios_side_by_side_have_baselines_and_xfails(project):
    project.scenarios(
        """
        import torch.distributed as dist

        @pytest.mark.parametrize("gain", [1, 2, 3])
        @scenario(ranks=2)
        def adds_up(run, gain):
            @run.compile
            def total(x):
                y = x * gain
                dist.all_reduce(y)
                return y
            assert total(torch.ones(2) + dist.get_rank()).tolist() == [3 * gain] * 2
        """
    )
    assert project.pytest("-n2", "--compile-mode=aot", EXPECTTEST_ACCEPT="1").status == 0
    assert len(project.baselines()) == 1 and project.pytest("--compile-mode=aot").status == 0
    lost = ["--compile-mode=split:loses_all_reduce", "-k", "adds_up[1"]
    assert project.pytest(*lost).status == 1 and project.command("xfail", "out.json").status == 0
    assert project.pytest(*lost).status == 0


@pytest.mark.parametrize("count", ["0", "two", "65"])
def test_a_wrong_count(project, count):
    ran = project.command("check", f"{TARGETS}:ddp", f"--ranks={count}")
    assert ran.status == 2 and "--ranks must be a whole number from 1 to 64" in ran.output
