"""``script --ranks``."""

import contextlib
import socket
import uuid
from pathlib import Path

import pytest
import torch
from harness import ROOT, marked

TRAIN = Path(__file__).with_name("train.py")


def script(project, *arguments, ranks=2, **variables):
    ran = project.command("script", f"--ranks={ranks}", "--json=out.json", *arguments, **variables)
    return ran, next(iter(ran.results["cells"][-1:]), None)


def test_each_effect_happens_once_and_every_step_is_compared(project):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ran, cell = script(project, TRAIN, "ddp", "inductor", "6", SUBJECT_PORT=str(listener.getsockname()[1]))
        listener.setblocking(False)
        connections = 0
        with contextlib.suppress(BlockingIOError):
            while listener.accept()[0].close() is None:
                connections += 1
    assert ran.status == 0, ran.output
    assert (cell["mode"], cell["calls"], cell["backwards"], cell["unchecked"]) == ("inductor", 12, 6, [])
    assert [(project.folder / f"rank{rank}" / "log").read_text().split() for rank in range(2)] == [[*"012345"]] * 2
    assert connections == 12


def test_blocks_under_fsdp_and_another_mode(project):
    ran, cell = script(project, "--mode=dynamo", "--stop-after=9", TRAIN, "fsdp", "aot_eager", "100")
    assert ran.status == 0 and "was stopped after 9 compiled calls on 2 ranks" in ran.output, ran.output
    assert (cell["mode"], cell["calls"], cell["backwards"]) == ("own", 9, 3)
    assert ran.cell("train.py", "dynamo")["backwards"] == 1


def test_a_wrong_gradient_on_the_second_rank(project):
    ran, cell = script(project, TRAIN, "fsdp", "split:gradient_on_second_rank", "3")
    assert (ran.status, cell["signature"]["kind"], cell["beneath"]["dynamo"]) == (1, "gradient", "pass"), ran.output
    assert (project.folder / "rank1" / "log").read_text().split() == [*"012"]  # the job went on


def test_a_lost_all_reduce_gets_a_script(project):
    ran, cell = script(project, TRAIN, "ddp", "split:loses_all_reduce", "2")
    assert ran.status == 1 and {"value", "collective"} <= {it["kind"] for it in cell["differences"]}, ran.output
    assert "1 of 1 failing cell confirmed" in project.command("repro", "out.json", "--out=repros").output
    assert (project.folder / "rank0" / "log").read_text().split() == [*"01"]


def test_a_hang(project):
    hanging = ["--timeout=10", TRAIN, "ddp", "split:sleeps_on_second_rank", "1"]
    ran, cell = script(project, *hanging, MARK=(token := uuid.uuid4().hex))
    assert (ran.status, cell["outcome"]) == (1, "timeout"), ran.output
    assert "rank 0 is waiting in all_reduce on ranks 0, 1, at " in cell["message"] and "train.py:" in cell["message"]
    assert not marked(token)


def test_a_rank_that_pauses_beside_a_barrier_is_no_hang(project):
    project.write(
        "pause.py",
        """
        import time, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        plain = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(2, 2)))
        torch.compile(plain, backend="eager")(torch.ones(2))
        torch.compile(torch.sin, backend="eager")(torch.ones(2))
        time.sleep(14 * dist.get_rank())
        dist.barrier()
        open(f"done{dist.get_rank()}", "w")
        """,
    )
    ran, cell = script(project, "pause.py")
    assert (project.folder / "done1").exists() and ran.status == 1, ran.output
    assert cell["message"] == "no graph was executed in Sequential at pause.py:5"


def test_a_rank_that_leaves_inside_a_call_is_a_crash_even_with_status_0(project):
    project.write(
        "leaves.py",
        """
        import torch, faulty
        torch.compile(torch.sin, backend="eager")(torch.ones(2))
        torch.compile(torch.cos, backend=faulty.exit_zero)(torch.ones(2))
        """,
    )
    ran, cell = script(project, "leaves.py", MARK=(token := uuid.uuid4().hex))
    assert (ran.status, cell["outcome"]) == (1, "crash") and cell["message"].startswith("on rank"), ran.output
    assert not marked(token)


def test_a_script_that_fails_in_eager_too_is_not_the_compilers_fault(project):
    ran, _ = script(project, TRAIN, "ddp", "eager", "3", SUBJECT_FAILS_AT="1")
    assert ran.status == 2 and "its eager twin fails too, with AssertionError" in ran.output, ran.output


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="they are bugs of torch 2.13")
@pytest.mark.parametrize(("name", "ranks"), [("ddp_split_meets_float", 1), ("dtensor_view_output_fails", 2)])
def test_reported_bugs_begin_in_aot(project, name, ranks):
    ran, _ = script(project, ROOT / "tests" / "cases" / "ranks" / f"{name}.py", ranks=ranks)
    assert ran.status == 1 and "first failing mode: aot" in ran.output, ran.output
