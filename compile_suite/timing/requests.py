"""The requests that a timing process answers, in their order. The client names them, so each imports torch itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from compile_suite.model import Evidence
from compile_suite.model.cost import Conditions, Profile
from compile_suite.timing.plan import Plan, Sample

if TYPE_CHECKING:
    from compile_suite.timing.stopwatch import Stopwatch

_STARTED: list[Stopwatch] = []


def start(plan: Plan) -> Conditions:
    from compile_suite.timing.stopwatch import Stopwatch

    _STARTED.append(Stopwatch(plan))
    return _STARTED[0].conditions()


def compile_it() -> float:
    return _STARTED[0].compile()


def sample(seconds: float) -> Sample:
    return _STARTED[0].sample(seconds)


def disagreement(first_gap: float) -> float:
    return _STARTED[0].disagreement(first_gap)


def peaks() -> tuple[int, int]:
    return _STARTED[0].peaks()


def profile() -> tuple[Profile, Evidence]:
    from compile_suite.timing.profiling import profile_of

    return profile_of(_STARTED[0])
