"""Runs the product as its users do, in a folder of its own.

``Project.pytest`` and ``Project.command`` are warm: each Python of theirs that would import torch is a fork of one that
has (see ``warm``). ``Project.python``, ``Project.start`` and all of a test that is marked ``cold`` start fresh.
"""

import atexit
import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from compile_suite.files.results import Results, write_results
from compile_suite.model import Outcome, Result
from compile_suite.model.cost import Conditions, Cost

ROOT = Path(__file__).parents[2]
SUPPORT = Path(__file__).parent
WARM = SUPPORT / "warm"
HEADER = "import os, sys, time\nimport pytest\nimport torch\nfrom compile_suite import scenario\n"


@dataclass
class Ran:
    status: int
    output: str
    results: dict

    def cell(self, name, mode):
        (found,) = [c for c in self.results["cells"] if c["scenario"].endswith(name) and c["mode"] == mode]
        return found

    @property
    def outcomes(self):
        return {(c["scenario"], c["mode"]): (c["outcome"], c["ok"]) for c in self.results["cells"]}


def _inherited():
    # With TOX_ENV_DIR, pytest would keep one cache of last failures for all projects.
    return {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "EXPECTTEST_", "TOX_ENV_DIR"))}


@functools.cache
def warm_variables():
    """Those that lead a command to this worker's warm parent. There are none where a fork is not safe."""
    if sys.platform != "linux" or os.environ.get("COMPILE_SUITE_TEST_COLD"):
        return {}
    closing = contextlib.ExitStack()
    atexit.register(closing.close)
    folder = closing.enter_context(tempfile.TemporaryDirectory(prefix="warm-"))
    as_in_a_cell = {"PYTHONHASHSEED": "0", "OMP_WAIT_POLICY": "PASSIVE", "PYTORCH_NVML_BASED_CUDA_CHECK": "1"}
    as_in_a_cell["CUDA_DEVICE_MAX_CONNECTIONS"] = "1"
    parent = subprocess.Popen(
        [sys.executable, WARM / "parent.py", address := f"{folder}/socket"],
        cwd=folder,
        env={**as_in_a_cell, **_inherited(), "PYTHONPATH": str(WARM)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=_heed_ctrl_c,
    )
    said = []
    for line in closing.enter_context(parent).stdout:
        if line == b"ready\n":
            return {"WARM_PARENT": address, "PYTHONPATH": str(WARM)}
        said.append(line)
    assert parent.wait() == 0, b"".join(said).decode()
    return {}


def _heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background shell ignores it


class Project:
    def __init__(self, folder, cold=False):
        self.folder, self._cold = folder, cold
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text, header=""):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(header + textwrap.dedent(text), "utf-8")
        return path

    def scenarios(self, text, name="test_it.py"):
        return self.write(name, text, HEADER)

    def environment(self, **variables):
        return {**_inherited(), "PYTHONPATH": str(SUPPORT), "COLUMNS": "200", **variables}

    def start(self, *arguments, **variables):
        return subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            start_new_session=True,
            preexec_fn=_heed_ctrl_c,
        )

    def python(self, *arguments, **variables):
        results = self.folder / "out.json"
        if any(str(argument).endswith("json=out.json") for argument in arguments):
            results.unlink(missing_ok=True)
        process = self.start(*arguments, **variables)
        output = process.communicate(timeout=900)[0]
        return Ran(process.returncode, output, json.loads(results.read_text()) if results.exists() else {})

    def warm(self, *arguments, **variables):
        """As ``python``, for a command whose start is not the point."""
        if not self._cold and (leading := warm_variables()):
            path = os.pathsep.join([variables.get("PYTHONPATH", str(SUPPORT)), leading["PYTHONPATH"]])
            variables = {**leading, **variables, "PYTHONPATH": path}
        return self.python(*arguments, **variables)

    def pytest(self, *arguments, **variables):
        return self.warm("-m", "pytest", "--compile-json=out.json", *arguments, **variables)

    def command(self, name, *arguments, **variables):
        saving = ["--json=out.json"] if name in ("run", "check") else []
        return self.warm("-m", "compile_suite", name, *saving, *arguments, **variables)

    def baselines(self):
        return {path: path.read_bytes() for path in (self.folder / "baselines").rglob("*") if path.is_file()}


def marked(token):
    found = []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error):
            if process.environ().get("MARK") == token and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def result(scenario="family/thing", mode="aot", outcome="pass", **fields):
    fields = {"device": "cpu", "torch": "2.13.0+cpu", "graphs": int(outcome == "pass"), **fields}
    fields.setdefault("ok", outcome in ("pass", "fallback", "skip"))
    return Result(scenario=scenario, mode=mode, outcome=Outcome(outcome), **fields)


def timed(speedup, scenario="model.py:build", eager_seconds=0.01, **fields):
    usual = {"compile_seconds": 10, "warm_compile_seconds": 2, "peak_bytes": 10**8, "eager_peak_bytes": 10**8}
    usual |= {"speedup_low": speedup * 0.95, "speedup_high": speedup * 1.05, "seconds": eager_seconds / speedup}
    usual["conditions"] = Conditions(threads=2, backward=True)
    cost = Cost(speedup=speedup, eager_seconds=eager_seconds, **usual | fields)
    cost.break_even_calls = cost.calls_to_earn(cost.compile_seconds)
    return result(scenario, "inductor", source="bench", cost=cost, ok=cost.speed != "slower")


def results_file(path, *cells, **fields):
    write_results(path, Results(cells=list(cells), **fields))
    return str(path)


def tree_of(folder):
    """The content and mode of all that is in it, but for what Python and pytest cache."""
    paths = [path for path in folder.rglob("*") if not {"__pycache__", ".pytest_cache"} & {*path.parts}]
    return {
        str(path.relative_to(folder)): (path.read_bytes() if path.is_file() else None, path.lstat().st_mode)
        for path in paths
    }


def changes(before, folder):
    return {name for name, _ in before.items() ^ tree_of(folder).items()}
