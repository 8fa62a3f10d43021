"""What a cell that agrees with eager is held against."""

from __future__ import annotations

from enum import Enum, auto


class Policy(Enum):
    BASELINE = auto()  # its record, exactly
    RATCHET = auto()  # its record, if it has one; compiling more is fine
    GAPS = auto()  # the record of what its operator leaves uncompiled; a clean pass needs none
    MUST_PASS = auto()  # no record and no xfail: only a pass is green
    MUST_PAY = auto()  # the same, and its speed must have been measured and do
    NO_NEW_FAILURE = auto()  # for a generated program, which may well compile nothing

    @property
    def has_baselines(self) -> bool:
        return self not in (Policy.MUST_PASS, Policy.MUST_PAY, Policy.NO_NEW_FAILURE)
