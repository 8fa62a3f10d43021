"""What a confined program tried to do outside its scratch folder, and what that means for its cell. No torch."""

from __future__ import annotations

import errno
import json
import os
from pathlib import Path
from typing import NamedTuple

from compile_suite.isolation.process import Died, Lost, OutOfMemory, ServerLost, TimedOut, read_output
from compile_suite.model import Outcome, Result
from compile_suite.model.comparison import first_of

JOURNAL = ".effects"  # the suffix of its file, beside the stem of the run

_NATIVE = "write a file or use the network from native code"
# A C library's effect is not in the journal, and only its error tells of it.
_REFUSALS = (os.strerror(errno.EACCES), os.strerror(errno.ENETUNREACH), "readonly database")


class Effect(NamedTuple):
    call: int
    action: str  # such as "write runs.pt"
    by_compiler: bool


def effects_of(stem: Path) -> list[Effect]:
    lines = read_output(stem, JOURNAL).split("\n")[:-1]  # a kill may have cut the last one short
    return [Effect(**json.loads(line)) for line in lines]


def conclude_confined(result: Result, eager: list[Effect], lost: Lost | None, in_mode: list[Effect]) -> None:
    """The program ran well where it was recorded. What it needs and may not do here is no fault of the compiler."""
    if lost:
        is_native = isinstance(lost, Died) and not isinstance(lost, (OutOfMemory, ServerLost))
        if (is_native and lost.signal != "SIGKILL") or (isinstance(lost, TimedOut) and eager):
            _as_gap(result, eager, f"without that, {lost}")
    elif result.uncheckable:
        of_the_call = [effect for effect in eager if effect.call == result.call]
        if of_the_call or _tells_of_refusal(result.message):
            before_it = [effect for effect in eager if effect.call == result.call - 1]  # as by an import that it needs
            _as_gap(result, of_the_call or before_it, f"without that, {result.message}")
    elif result.outcome is Outcome.ERROR:
        needed = [effect for effect in in_mode if effect.by_compiler]
        if needed or _tells_of_refusal(result.message):
            advice = "COMPILE_SUITE_WRITABLE can name a folder for its caches"
            _as_invalid(result, f"the backend may not {_listed(needed)} here, and {advice}: {result.message}")
    if eager and result.outcome.agrees:
        result.leave_unchecked(f"held back: the calls' attempts to {_listed(eager)}")


def _tells_of_refusal(message: str) -> bool:
    return any(words in message for words in _REFUSALS)


def _listed(effects: list[Effect]) -> str:
    return first_of([*dict.fromkeys(effect.action for effect in effects)], 4) or _NATIVE


def _as_gap(result: Result, effects: list[Effect], consequence: str) -> None:
    _as_invalid(result, f"it needs an effect that is held back, to {_listed(effects)}; {consequence}")
    result.uncheckable = True


def _as_invalid(result: Result, message: str) -> None:
    result.outcome, result.message, result.signature, result.differences = Outcome.INVALID, message, None, []
