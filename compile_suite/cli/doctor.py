"""``doctor``: what this machine can run."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import shutil
import sys

from compile_suite.cli.versions import version_of
from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.execution import startup
from compile_suite.execution.launcher import Launcher
from compile_suite.isolation.messages import request
from compile_suite.isolation.process import Lost
from compile_suite.model import Refusal
from compile_suite.model.options import parse_devices
from compile_suite.modes import EAGER
from compile_suite.reporting.text import aligned, printable
from compile_suite.standalone.kernel import guard_in_force


def doctor_command(arguments: argparse.Namespace) -> int:
    required = parse_devices(arguments.device or "cpu")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    problems = list(filter(None, [switch_in_environment()]))
    with contextlib.closing(Launcher(tuple(arguments.imports))) as launcher:
        launcher.prepare([("cpu", EAGER)])
        rows = [
            ["python", f"{platform.python_version()} ({sys.executable})"],
            ["torch", launcher.torch_version],
            *([name, version_of(name)] for name in ("triton", "pytest", "pytest-xdist")),
            ["C++ compiler", shutil.which(compiler) or f"{compiler} is not on PATH"],
            ["cells start by", "exec, since fork is not safe here" if launcher.server.pending else "fork"],
            ["replays confined by", guard_in_force()],
            ["memory for a cell", f"{launcher.server.gib:.3g} GiB"],
            ["cache", str(launcher.cache)],
        ]
        for device in dict.fromkeys([*required, "cpu", "cuda", "mps", "xpu"]):
            try:
                found = launcher.ask(request(startup.describe_device, device, launcher.cache))
            except Lost as lost:
                found = startup.DeviceReport(str(lost))
            rows.append([device, found.summary or f"not available: {found.problem}"])
            rows += [[f"  {mode}", problem or "works"] for mode, problem in found.toolchains.items()]
            rows += [] if found.problem else [["  capabilities", ", ".join(found.capabilities)]]
            if device in required:
                problems += [
                    f"{device}: {problem}" for problem in (found.problem, *found.toolchains.values()) if problem
                ]
    print(printable("\n".join(aligned(rows))))
    if problems:
        raise Refusal("; ".join(problems))
    return 0
