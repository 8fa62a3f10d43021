"""What can happen to a cell, and the ways in which a mode can differ from eager."""

from __future__ import annotations

from enum import Enum


class Outcome(str, Enum):
    """A raw fact about a cell. The verdict is derived from it; docs/reference/verdicts.md defines both."""

    PASS = "pass"
    FALLBACK = "fallback"
    MISMATCH = "mismatch"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    SKIP = "skip"
    INVALID = "invalid"

    @property
    def agrees(self) -> bool:
        return self in (Outcome.PASS, Outcome.FALLBACK)

    @property
    def fails(self) -> bool:
        return self in (Outcome.MISMATCH, Outcome.ERROR, Outcome.CRASH, Outcome.TIMEOUT)

    def __str__(self) -> str:
        return self.value


class Kind(str, Enum):
    """What differs. docs/reference/comparison.md defines each."""

    VALUE = "value"
    STATE = "state"
    GRADIENT = "gradient"
    NONFINITE = "nonfinite"
    DTYPE = "dtype"
    SHAPE = "shape"
    DEVICE = "device"
    LAYOUT = "layout"
    REQUIRES_GRAD = "requires_grad"
    ATTACHED = "attached"
    ALIAS = "alias"
    OFFSET = "offset"
    COALESCED = "coalesced"
    STRUCTURE = "structure"
    PYTHON_STATE = "python_state"
    IDENTITY = "identity"
    ERROR = "error"
    BACKWARD_ERROR = "backward_error"
    SWALLOWED_ERROR = "swallowed_error"
    ERROR_TYPE = "error_type"
    COMPILER_FAILURE = "compiler_failure"
    SEQUENCE = "sequence"
    UNREADABLE = "unreadable"
    REGISTRATION = "registration"
    STRIDE = "stride"
    SIGNED_ZERO = "signed_zero"
    SMALL_VALUE = "small_value"
    PLACEMENT = "placement"
    COLLECTIVE = "collective"
    OTHER = "other"

    @classmethod
    def _missing_(cls, value: object) -> Kind | None:
        return cls.OTHER if isinstance(value, str) else None  # a later release may add kinds without a new format

    @property
    def outcome(self) -> Outcome:
        return Outcome.ERROR if self in (Kind.ERROR, Kind.BACKWARD_ERROR) else Outcome.MISMATCH

    def __str__(self) -> str:
        return self.value


NUMBERS = (Kind.VALUE, Kind.STATE, Kind.GRADIENT, Kind.NONFINITE)
ONLY_IF_STRICT = (Kind.STRIDE, Kind.SIGNED_ZERO, Kind.SMALL_VALUE)
