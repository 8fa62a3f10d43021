"""What stays of a failure's signature while its program is taken apart. No torch."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from compile_suite.model import Difference, Kind, Outcome, Result, Signature

NUMBERS = (Kind.VALUE, Kind.STATE, Kind.GRADIENT, Kind.NONFINITE)
ONLY_IF_STRICT = (Kind.STRIDE, Kind.SIGNED_ZERO, Kind.SMALL_VALUE)
_OUTPUT = re.compile(r"(?<=from ).*?(?= alone| to the other outputs)")


@dataclass(frozen=True)
class Symptom:
    """A signature without its call and path, which change with every step that is dropped.

    Wrong numbers are one kind, since a wrong infinity becomes a wrong finite value one operator later, and a wrong
    argument of one listing is a wrong result of another. Those of a forward and of a backward stay apart.
    """

    signature: Signature  # its ``where`` says only which backward, if any
    raised_in: str = ""
    own_generator: bool = False

    @staticmethod
    def of(result: Result, difference: Difference | None = None) -> Symptom:
        own_generator = result.origin.get("draw_seed") is not None
        if not (difference := difference or result.first_difference):
            return Symptom(result.signature or Signature(outcome=result.outcome), own_generator=own_generator)
        way = _OUTPUT.sub("an output", "".join(difference.where.partition("backward")[1:]))
        kind = Kind.VALUE if difference.kind in NUMBERS else difference.kind
        path = difference.path if kind is Kind.PYTHON_STATE else ""
        return Symptom(
            replace(difference.signature, kind=kind, where=way, path=path), difference.raised_in, own_generator
        )

    @property
    def kind(self) -> Kind | None:
        return self.signature.kind

    @property
    def needs_backward(self) -> bool:
        """A crash or a hang does not say."""
        return bool(self.signature.where) or self.kind is None

    @property
    def is_hang(self) -> bool:
        return self.signature.outcome is Outcome.TIMEOUT

    def anywhere(self) -> Symptom:
        """It no longer says which of Python's state differs."""
        return replace(self, signature=replace(self.signature, path=""))

    def differences_in(self, result: Result) -> list[Difference]:
        found = [(it, Symptom.of(result, it)) for it in result.differences if it.red]
        # Wrong numbers in a forward spoil its backward, and are another failure.
        spoilt = self.signature.where and any(it.kind is Kind.VALUE and not it.signature.where for _, it in found)
        return [] if spoilt else [difference for difference, symptom in found if self in (symptom, symptom.anywhere())]

    def shows_in(self, result: Result) -> bool:
        if not result.outcome.fails or "eager" in result.beneath:
            return False
        return bool(self.differences_in(result)) if self.kind else Symptom.of(result) == self
