"""The names of modes and devices."""

from __future__ import annotations

import re

from compile_suite.model.errors import Refusal, unknown

LAYERS = ("dynamo", "aot", "inductor")
DEFAULT_MODES = ("eager", *LAYERS)
BUILT_IN_MODES = (*DEFAULT_MODES, "fake")

_BACKEND = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_DEVICE = re.compile(r"[a-z][a-z0-9_]*(:\d+)?")


def is_backend(mode: str) -> bool:
    """Whether the mode is a ``MODULE:FUNCTION`` backend."""
    return _BACKEND.fullmatch(mode) is not None


def is_compiled(mode: str) -> bool:
    return mode not in ("eager", "fake")


def check_mode(mode: str) -> str:
    if mode not in BUILT_IN_MODES and not is_backend(mode):
        raise Refusal(unknown("mode", mode, [*BUILT_IN_MODES, "MODULE:FUNCTION"]))
    return mode


def check_device(device: str) -> str:
    if not _DEVICE.fullmatch(device):
        raise Refusal(f"{device!r} is not a device name such as cpu, cuda or cuda:1")
    return device


def mode_order(mode: str) -> tuple[int, str]:
    return (BUILT_IN_MODES.index(mode) if mode in BUILT_IN_MODES else len(BUILT_IN_MODES), mode)


def split_list(text: str, what: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not names:
        raise Refusal(f"the list of {what}s is empty")
    return names


def parse_modes(text: str) -> tuple[str, ...]:
    return tuple(sorted(map(check_mode, split_list(text, "mode")), key=mode_order))


def parse_devices(text: str) -> tuple[str, ...]:
    return tuple(map(check_device, split_list(text, "device")))
