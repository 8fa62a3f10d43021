"""Which build of torch a tox environment gets. Standard library only, since tox starts it bare."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

from compile_suite.model import Refusal

ROOT = Path(__file__).resolve().parents[1]
RELEASES = {path.stem.removeprefix("torch"): path for path in (ROOT / "requirements").glob("torch*.txt")}
DEFAULT_RELEASE = "2.13"

_LEAST_PYTHON = {"2.16": (3, 11)}
_CUDA_ON_PYPI = {"2.9": 12}  # the others are built for CUDA 13


class Build(NamedTuple):
    folder: str  # under .tox/torch
    requirements: list[str]  # pip's arguments


def release_for(device: str) -> str:
    """For an accelerator, the newest with records, since only there can drift fail a cell."""
    if device == "cpu":
        return DEFAULT_RELEASE
    texts = (file.read_text("utf-8") for file in (ROOT / "baselines").rglob("*.expect"))
    recorded = {release for text in texts for release in re.findall(rf" {device}@(\d+\.\d+)", text)} & {*RELEASES}
    return max(recorded, key=lambda release: [*map(int, release.split("."))], default=DEFAULT_RELEASE)


def build_for(device: str, release: str) -> Build:
    """Raises ``Refusal`` for one that cannot work here, before gigabytes are downloaded."""
    index, file = (os.environ.get(f"COMPILE_SUITE_{device.upper()}_{name}") for name in ("INDEX", "REQUIREMENTS"))
    if file and (index or release):
        raise Refusal(f"COMPILE_SUITE_{device.upper()}_REQUIREMENTS chooses the torch, so give no index or release too")
    if file and not os.path.isfile(file):
        raise Refusal(f"COMPILE_SUITE_{device.upper()}_REQUIREMENTS names no file: {os.path.abspath(file)}")
    release = release or release_for(device)
    if problem := _device_problem(device, release, is_from_pypi=not (index or file)):
        raise Refusal(f"device {device} is not available: {problem}")
    if file:
        content = Path(file).read_bytes()
        return Build(f"{device}-{_digest(content)}", ["-r", os.path.abspath(file)])
    if sys.version_info < (least := _LEAST_PYTHON.get(release, (3, 10))):
        raise Refusal(f"torch {release} needs Python {least[0]}.{least[1]} or later, and tox runs on an older one")
    pins = RELEASES[release].read_text().split()
    if index:
        return Build(f"{release}-{device}-{_digest(index.encode())}", [*pins, f"--index-url={index}"])
    return Build(release, pins)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]


def _device_problem(device: str, release: str, is_from_pypi: bool) -> str:
    own_build = f"set COMPILE_SUITE_{device.upper()}_INDEX or COMPILE_SUITE_{device.upper()}_REQUIREMENTS"
    if device == "mps" and sys.platform != "darwin":
        return "it needs macOS"
    if device == "xpu":
        if not any(map(os.path.exists, ("/dev/dri", "/dev/dxg"))):
            return "this machine shows no GPU, so no torch was installed"
        return f"PyPI's torch is built without it; {own_build}" if is_from_pypi else ""
    if device != "cuda":
        return ""
    if (offered := _cuda_of_driver()) is None:
        if not os.path.exists("/dev/kfd"):
            return "no driver of NVIDIA's or AMD's shows a GPU, so no torch was installed"
        return f"PyPI's torch is built without ROCm; {own_build}" if is_from_pypi else ""
    if is_from_pypi and offered < (needed := _CUDA_ON_PYPI.get(release, 13)):
        return f"PyPI's torch {release} needs a driver for CUDA {needed}, and this one is for {offered}; {own_build}"
    return ""


def _cuda_of_driver() -> int | None:
    """The major version, if the driver starts."""
    try:
        driver, version = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    return None if driver.cuInit(0) or driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000
