"""A user's days with the plugin: accept, drift, select, debug, shard, and work across machines."""

import re
import shutil
import socket
import subprocess
import sys

import pytest
from harness import Project

SCENARIOS = """
@pytest.mark.parametrize("size", [2, 3, 4])
@scenario
def scales(run, size):
    return run.compile(lambda x: x * 2)(torch.ones(size))

@scenario
def sparse(run):
    return run.compile(lambda x: x * 2)(torch.ones(2).to_sparse())

@scenario(tier="full")
def slow(run):
    raise AssertionError
"""
MODES = "--compile-mode=eager,aot"


@pytest.fixture(scope="module")
def first_run(shared_project):
    shared_project.scenarios(SCENARIOS)
    return shared_project.pytest(MODES, EXPECTTEST_ACCEPT="0")


@pytest.fixture
def accepted(shared_project, first_run, tmp_path):
    """A copy of the project, with the baselines of a run that was made elsewhere."""
    project = Project(
        shutil.copytree(shared_project.folder, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__*"))
    )
    assert project.command("accept", "out.json").status == 0
    return project


def test_without_a_baseline_a_cell_says_how_to_accept(shared_project, first_run):
    assert first_run.status == 1
    assert (
        first_run.output.count("no baseline for this cell; if this is right, run again with EXPECTTEST_ACCEPT=1") >= 8
    )
    assert shared_project.baselines() == {}


def test_accepting_is_exact(accepted):
    before = accepted.baselines()
    assert len(before) == 2
    assert accepted.pytest(MODES).status == 0
    shutil.rmtree(accepted.folder / "baselines")
    assert accepted.pytest(MODES, "-n2", EXPECTTEST_ACCEPT="1").status == 0
    assert accepted.baselines() == before


def test_a_new_graph_break_is_red_and_x_and_lf_find_it(accepted):
    accepted.scenarios(SCENARIOS.replace("lambda x: x * 2", "lambda x: (x + 0, print(), x * 2)[2]", 1))
    ran = accepted.pytest(MODES, "-x")
    assert (ran.status, ran.results["complete"], len(ran.outcomes)) == (1, False, 2)
    assert "+break: " in ran.output
    assert list(accepted.pytest(MODES, "--lf").outcomes) == [("test_it/scales[2]", "aot")]


def test_a_wrong_backend_stays_red_under_accept(accepted):
    ran = accepted.pytest("--compile-mode=faulty:offset", EXPECTTEST_ACCEPT="1")
    assert {(cell["graphs"], cell["outcome"], cell["ok"]) for cell in ran.results["cells"]} == {
        (1, "mismatch", False),
        (0, "fallback", True),
    }
    again = accepted.command("accept", "out.json")
    assert again.status == 1 and "3 red cells not accepted" in again.output, again.output


def test_a_conflict_marker_ends_the_run_and_nothing_is_overwritten(accepted):
    accepted.write("baselines/test_it/scales.expect", "format: 1\n<<<<<<< HEAD\n")
    before = accepted.baselines()
    ran = accepted.pytest("--compile-mode=eager", EXPECTTEST_ACCEPT="1")
    assert (ran.status, accepted.baselines()) == (2, before)
    assert "scales.expect:2: unresolved merge conflict" in ran.output


@pytest.mark.cold
def test_selection_lint_and_list(accepted):
    ran = accepted.pytest("--collect-only", "-q", "-m", "aot", "-k", "3 or slow")
    assert re.findall(r"test_it.py::.*", ran.output) == ["test_it.py::scales[3-cpu-aot]"]
    assert "5 variants: 4 default, 1 full" in accepted.command("list", ".").output
    accepted.scenarios(SCENARIOS.replace("def sparse", "def renamed"))
    ran = accepted.command("lint")
    assert ran.status == 1
    assert "sparse.expect:1: no scenario has this baseline\n1 stale item" in ran.output


def test_pdb_opens_in_the_scenario(project):
    project.scenarios("@scenario\ndef fails(run):\n    secret = 6 * 7\n    raise ValueError")
    command = [sys.executable, "-m", "pytest", "--pdb", "--compile-mode=dynamo"]
    done = subprocess.run(
        command,
        cwd=project.folder,
        env=project.environment(),
        input="p secret + 1000\nq\n",
        text=True,
        capture_output=True,
    )
    assert "1042" in done.stdout


def test_shards_together_are_the_whole(accepted, first_run):
    shards = []
    for index in (1, 2):
        shards.append(accepted.command("run", ".", "--mode=eager,aot", f"--shard={index}/2").outcomes)
        (accepted.folder / "out.json").rename(accepted.folder / f"{index}.json")
    assert len(shards[0]) == len(shards[1]) == 4
    assert {**shards[0], **shards[1]} == {key: (outcome, True) for key, (outcome, _) in first_run.outcomes.items()}
    assert accepted.command("report", "1.json", "2.json").status == 0
    ran = accepted.command("report", "1.json")
    assert ran.status == 1 and "shard 2/2 is missing" in ran.output


def test_a_remote_worker_needs_no_baselines_and_writes_none(accepted, first_run, tmp_path):
    remote = Project(tmp_path / "remote")
    remote.scenarios(SCENARIOS)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    server = remote.start("-u", "-m", "execnet.script.socketserver", address)
    try:
        assert "Entering Accept loop" in server.stdout.readline()
        before = accepted.baselines()
        shutil.rmtree(accepted.folder / "baselines")
        ran = accepted.pytest(MODES, "-d", f"--tx=socket={address}//chdir={remote.folder}", EXPECTTEST_ACCEPT="1")
    finally:
        server.kill()
        server.communicate()
    assert ran.outcomes == {key: (outcome, True) for key, (outcome, _) in first_run.outcomes.items()}, ran.output
    assert (accepted.baselines(), remote.baselines()) == (before, {})


def test_compare_runs_both_sides_without_baselines(project):
    project.scenarios("""
        @scenario
        def depends_on_the_side(run):
            gain = int(os.environ.get("NEW", "0"))
            return run.compile(lambda x: x + gain * torch.compiler.is_compiling())(torch.ones(2))
    """)
    new = project.write("python", f'#!/bin/sh\nNEW=1 exec "{sys.executable}" "$@"\n')
    new.chmod(0o755)
    ran = project.command("compare", f"--old={sys.executable}", f"--new={new}", "--mode=dynamo", ".")
    assert ran.status == 1
    assert "newly broken: 1 cell\n  test_it/depends_on_the_side (dynamo)" in ran.output
    assert "EXPECTTEST_ACCEPT" not in ran.output
