"""A signal reaches the user's script once, and nothing that has finished is lost or left behind."""

import json
import os
import signal
import uuid

import pytest
from harness import marked, wait_until

TRAINING = """
import itertools, os, signal, subprocess, sys, time, torch

if "--saves-on-term" in sys.argv:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
compiled = torch.compile(torch.nn.Linear(4, 4), backend="eager")
try:
    for step in itertools.count():
        compiled(torch.randn(2, 4))
        print("step", step, flush=True)
        time.sleep(0.05)
except KeyboardInterrupt:
    with open("checkpoint.txt", "w") as file:
        for part in range(10):
            print(part, file=file, flush=True)
            time.sleep(0.1)
"""
SERVING = """
import queue, sys, threading, time, torch

step, results = torch.compile(lambda x: x * 2 + 1, backend="eager"), queue.Queue()

def work():
    while True:
        results.put(step(torch.randn(3)))

threading.Thread(target=work, daemon=True).start()
if "--with-a-thread-that-waits" in sys.argv:
    threading.Thread(target=threading.Event().wait).start()
results.get()
with open("checkpoint.txt", "w") as file:  # the worker is stopped meanwhile
    for part in range(10):
        print(part, file=file, flush=True)
        time.sleep(0.3)
try:
    while True:
        results.get()
finally:
    print("cleaned up")
"""


class Started:
    """A command with a temporary folder of its own, whose processes can be found."""

    def __init__(self, project, *arguments):
        self._token, self._scratch = uuid.uuid4().hex, project.folder / "tmp"
        self._scratch.mkdir(exist_ok=True)
        self.process = project.start(*arguments, MARK=self._token, TMPDIR=str(self._scratch))

    def stop(self, number, send=os.kill):
        send(self.process.pid, number)
        output = self.process.communicate(timeout=180)[0]
        return self.process.returncode, output

    def leftovers(self):
        return [
            *marked(self._token),
            *(it for it in self._scratch.iterdir() if not it.name.startswith("torchinductor")),
        ]


def training(project, *arguments):
    project.write("train.py", TRAINING)
    started = Started(project, "-m", "compile_suite", "script", "train.py", *arguments)
    assert "step 3\n" in iter(started.process.stdout.readline, "")
    return started


def parts_saved(project):
    return len((project.folder / "checkpoint.txt").read_text().split())


@pytest.mark.parametrize("send", [os.killpg, os.kill])
def test_ctrl_c_lets_the_script_save_and_its_calls_are_checked(project, send):
    started = training(project)
    status, output = started.stop(signal.SIGINT, send)
    assert status == 0 and "was stopped after" in output and "1 of 1 cell pass" in output, output
    assert parts_saved(project) == 10 and not started.leftovers()


@pytest.mark.parametrize(("send", "saves"), [(os.kill, False), (os.kill, True), (os.killpg, True)])
def test_sigterm_reaches_the_script_and_leaves_nothing(project, send, saves):
    started = training(project, *["--saves-on-term"] * saves)
    status, output = started.stop(signal.SIGTERM, send)
    assert status == 143 and "Traceback" not in output and not started.leftovers(), output
    assert not saves or parts_saved(project) == 10


def test_sigkill_leaves_no_script_and_no_copies(project):
    started = training(project)
    started.process.kill()
    wait_until(lambda: [it.name() for it in started.leftovers() if hasattr(it, "pid")] == ["sleep"])  # as under python
    (sleep,) = started.leftovers()
    sleep.kill()


@pytest.mark.parametrize("arguments", [[], ["--with-a-thread-that-waits"]])
def test_stop_after_ends_a_script_whose_calls_a_thread_makes(project, arguments):
    project.write("serve.py", SERVING)
    ran = project.command("script", "--stop-after=3", "serve.py", *arguments)
    assert ran.status == 0 and "cleaned up" in ran.output and "compared 3 of 3 calls" in ran.output, ran.output
    assert parts_saved(project) == 10


@pytest.mark.parametrize(
    ("arguments", "number"),
    [
        (["compile_suite", "check", "lib.py:build", "--json=out.json"], signal.SIGKILL),
        (["compile_suite", "check", "lib.py:build", "--json=out.json"], signal.SIGTERM),
        (["compile_suite", "shrink", "lib.py:build", "--json=out.json"], signal.SIGKILL),
        (["compile_suite", "run", "test_it.py", "--json=out.json"], signal.SIGTERM),
        (["pytest", "test_lib.py", "--compile-replay=lib", "--compile-json=out.json"], signal.SIGKILL),
    ],
)
def test_the_cells_before_a_stop_are_saved(project, arguments, number):
    project.write("stalling.py", "import time\ndef backend(*_): time.sleep(600)")
    project.write("lib.py", "import torch\ndef double(x): return x * 2\ndef build(): return double, (torch.ones(2),)")
    project.write("test_lib.py", "import lib, torch\ndef test_it(): lib.double(torch.ones(2))")
    project.scenarios("@scenario\ndef doubles(run): run.compile(lambda x: x * 2)(torch.ones(2))")
    modes = f"--{'compile-' * (arguments[0] == 'pytest')}mode=eager,dynamo,stalling:backend"
    started, results = Started(project, "-m", *arguments, modes), project.folder / "out.json"
    wait_until(lambda: results.exists() and len(json.loads(results.read_text())["cells"]) == 2)
    status, output = started.stop(number)
    assert status == (143 if number == signal.SIGTERM else -number) and not json.loads(results.read_text())["complete"]
    assert arguments[1] != "check" or "lib.py:build on cpu, dynamo: pass" in output
    wait_until(lambda: not started.leftovers())


def test_a_cell_ends_at_its_memory_limit(project):
    project.write("greedy.py", "import torch\ndef backend(*_): return [torch.ones(2**24) for _ in range(100)]")
    project.write("model.py", "import torch\ndef build(): return lambda x: x * 2, (torch.ones(2),)")
    ran = project.command("check", "model.py:build", "--mode=dynamo,greedy:backend", COMPILE_SUITE_MEMORY_GIB="1.5")
    cell = ran.cell("build", "greedy:backend")
    assert (cell["outcome"], cell["signature"]["error_type"]) == ("crash", "MemoryLimit"), ran.output
    assert "memory limit of 1.5 GiB" in cell["message"] and "greedy.py" in cell["traceback"]
    assert ran.cell("build", "dynamo")["ok"]
    refused = project.command("check", "model.py:build", COMPILE_SUITE_MEMORY_GIB="lots")
    assert refused.status == 2 and "must be a positive number of GiB" in refused.output
