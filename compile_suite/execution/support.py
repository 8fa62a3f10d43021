"""The eager runs that support a reference. They are modes that no user names."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from compile_suite.model.mode import Mode, Setup

if TYPE_CHECKING:
    from compile_suite.modes.adapter import Adapter


def _poisoned(setup: Setup) -> Adapter:
    from compile_suite.comparison.poison import Poisoned

    return Poisoned()


def _float64(seed: int, setup: Setup) -> Adapter:
    from compile_suite.comparison.shadows import Float64

    return Float64(seed)


REPEAT = Mode("eager again", _poisoned, compiles=False)


def float64(seed: int) -> Mode:
    return Mode("float64", functools.partial(_float64, seed), compiles=False)
