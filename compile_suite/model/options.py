"""Parsers for the option values that the plugin and the command share."""

from __future__ import annotations

import math
import re

from compile_suite.model.errors import Refusal

DEFAULT_TIMEOUT = 300.0
MOST_RANKS = 64
_DEVICE = re.compile(r"[a-z][a-z0-9_]*(:\d+)?")


def _number(text: str) -> float:
    """NaN, which lies in no range, for what is no number."""
    try:
        return float(text)
    except ValueError:
        return math.nan


def parse_timeout(text: str | None) -> float:
    seconds = DEFAULT_TIMEOUT if text is None else _number(text)
    if not 0 < seconds < math.inf:
        raise Refusal(f"the timeout must be a positive number of seconds, not {text!r}")
    return seconds


def parse_positive(text: str | None, what: str) -> float | None:
    if text is not None and not 0 < _number(text) < math.inf:
        raise Refusal(f"{what} must be a positive number, not {text!r}")
    return None if text is None else float(text)


def parse_minutes(text: str | None) -> float:
    """Zero if none are given."""
    return parse_positive(text, "--minutes") or 0.0


def parse_gib(text: str | None, what: str) -> float:
    """Zero if none are given."""
    if text and not 0 < _number(text) < math.inf:
        raise Refusal(f"{what} must be a positive number of GiB, not {text!r}")
    return float(text or 0)


def parse_count(text: str, what: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise Refusal(f"{what} must be a positive whole number, not {text!r}")
    return int(text)


def check_ranks(count: object, what: str) -> int:
    if not (type(count) is int and 1 <= count <= MOST_RANKS):
        raise Refusal(f"{what} must be a whole number from 1 to {MOST_RANKS}, not {count!r}")
    return count


def parse_ranks(text: str | None) -> int:
    """Zero if none are given."""
    return 0 if text is None else check_ranks(int(text) if text.isdecimal() and len(text) < 9 else text, "--ranks")


def parse_index(text: str, what: str) -> int:
    if not text.isdecimal() or len(text) > 20:
        raise Refusal(f"{what} must be a whole number from 0 up, of at most 20 digits, not {text!r}")
    return int(text)


def parse_tolerance(text: str | None, what: str) -> float | None:
    if text is None:
        return None
    tolerance = _number(text)
    if not 0 <= tolerance < math.inf:
        raise Refusal(f"{what} must be a number that is not negative, not {text!r}")
    return tolerance


def parse_shard(text: str) -> tuple[int, int]:
    shard = re.fullmatch(r"(\d+)/(\d+)", text)
    if not shard or not 1 <= int(shard[1]) <= int(shard[2]):
        raise Refusal(f"a shard is I/N with I from 1 to N, such as 1/4, not {text!r}")
    return int(shard[1]), int(shard[2])


def check_device(device: str) -> str:
    if not _DEVICE.fullmatch(device):
        raise Refusal(f"{device!r} is not a device name such as cpu, cuda or cuda:1")
    return device


def split_list(text: str, what: str) -> tuple[str, ...]:
    names = tuple(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))
    if not names:
        raise Refusal(f"the list of {what}s is empty")
    return names


def parse_devices(text: str) -> tuple[str, ...]:
    return tuple(map(check_device, split_list(text, "device")))
