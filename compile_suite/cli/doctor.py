"""``doctor``: what this machine can run."""

from __future__ import annotations

import argparse
import contextlib
import os
import platform
import shutil
import sys
from importlib import metadata

from compile_suite.dynamo.environment import switch_in_environment
from compile_suite.execution.launcher import Launcher
from compile_suite.execution.process import Lost
from compile_suite.model import Refusal
from compile_suite.model.modes import parse_devices
from compile_suite.reporting.text import aligned, printable


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "not installed"


def doctor_command(arguments: argparse.Namespace) -> int:
    required = parse_devices(arguments.device or "cpu")
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    problems = list(filter(None, [switch_in_environment()]))
    with contextlib.closing(Launcher(tuple(arguments.imports))) as launcher:
        launcher.prepare([("cpu", "eager")])
        rows = [
            ["python", f"{platform.python_version()} ({sys.executable})"],
            ["torch", launcher.torch_version],
            *([name, _version(name)] for name in ("triton", "pytest", "pytest-xdist")),
            ["C++ compiler", shutil.which(compiler) or f"{compiler} is not on PATH"],
            ["cells start by", "exec, since fork is not safe here" if launcher.layer.pending else "fork"],
            ["cache", str(launcher.cache)],
        ]
        for device in dict.fromkeys([*required, "cpu", "cuda", "mps", "xpu"]):
            try:
                found = launcher.ask("describe_device", device, launcher.cache)
            except Lost as lost:
                found = {"problem": str(lost)}
            rows.append([device, found.get("summary") or f"not available: {found['problem']}"])
            rows += [[f"  {name}", found[name]] for name in ("inductor", "capabilities") if name in found]
            if device in required and found.get("inductor") != "works":
                problems.append(f"{device}: {found.get('problem') or found['inductor']}")
    print(printable("\n".join(aligned(rows))))
    if problems:
        raise Refusal("; ".join(problems))
    return 0
