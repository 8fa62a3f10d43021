"""A warm command ends as a fresh one would, and one that a fork could not imitate starts fresh."""

import signal

import psutil
import pytest
from harness import wait_until, warm_variables

IS_WARM = "import sys; print('torch' in sys.modules)"
NO_NEW_PRIVILEGES = "import ctypes; ctypes.CDLL(None).prctl(38, 1, 0, 0, 0)"  # every confinement begins so


@pytest.fixture(autouse=True)
def parent():
    if not warm_variables():
        pytest.skip("every command starts fresh here")


def test_only_a_warm_command_has_torch_already(project):
    assert project.warm("-c", IS_WARM, EXPECTTEST_ACCEPT="1").output == "True\n"
    assert project.python("-c", IS_WARM).output == "False\n"


@pytest.mark.cold
def test_a_cold_test_starts_fresh(project):
    assert project.warm("-c", IS_WARM).output == "False\n"


@pytest.mark.parametrize("variables", [{"TORCH_LOGS": "dynamo"}, {"PYTHONHASHSEED": "12345"}])
def test_a_variable_that_may_be_read_at_the_start_is_heeded(project, variables):
    assert project.warm("-c", IS_WARM, **variables).output == "False\n"


def test_a_confined_process_gets_no_fork_of_the_free_parent(project):
    code = f"import subprocess, sys; {NO_NEW_PRIVILEGES}; subprocess.run([sys.executable, '-c', {IS_WARM!r}])"
    assert project.warm("-c", code).output == "False\n"


@pytest.mark.parametrize(
    ("code", "status"), [("pass", 0), ("1 / 0", 1), ("exit(3)", 3), ("import os; os.abort()", -signal.SIGABRT)]
)
def test_the_exit_status_is_kept(project, code, status):
    assert project.warm("-c", code).status == status


def test_the_fork_ends_with_its_stand_in(project):
    code = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"
    with project.start("-c", code, **warm_variables()) as stand_in:
        pid = int(stand_in.stdout.readline())
        stand_in.kill()
    assert pid != stand_in.pid
    wait_until(lambda: not psutil.pid_exists(pid))
