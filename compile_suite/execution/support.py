"""The eager runs that support a reference. They are modes that no user names."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from compile_suite.model.mode import Mode, Setup
from compile_suite.modes import EAGER

if TYPE_CHECKING:
    from compile_suite.modes.adapter import Adapter


def _poisoned(setup: Setup, fills: bool = True) -> Adapter:
    from compile_suite.comparison.poison import Poisoned

    return Poisoned(fills)


def _following_draws(setup: Setup) -> Adapter:
    from compile_suite.eager.adapter import FollowingDraws

    return FollowingDraws()


def _float64(seed: int, sign: int, setup: Setup) -> Adapter:
    from compile_suite.comparison.shadows import Float64

    return Float64(seed, sign)


REPEAT = Mode("eager again", EAGER.adapter, compiles=False)
POISONED = Mode("eager again", _poisoned, compiles=False)
UNPOISONED = Mode("eager again", functools.partial(_poisoned, fills=False), compiles=False)
FOLLOWING_DRAWS = Mode("eager again", _following_draws, compiles=False)


def float64(seed: int, sign: int = 0) -> Mode:
    return Mode("float64", functools.partial(_float64, seed, sign), compiles=False)
