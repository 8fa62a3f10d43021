"""What stays of a failure's signature while its program is taken apart. No torch."""

from __future__ import annotations

from dataclasses import dataclass, replace

from compile_suite.model import Difference, Kind, Outcome, Result, Signature
from compile_suite.model.outcome import NUMBERS
from compile_suite.model.point import Backward
from compile_suite.model.variation import PLAIN, Variation


@dataclass(frozen=True)
class Symptom:
    """A signature without its call and path, which change with every step that is dropped.

    Wrong numbers are one kind, since a wrong infinity becomes a wrong finite value one operator later, and a wrong
    argument of one listing is a wrong result of another. Those of a forward and of a backward stay apart.
    """

    signature: Signature
    backward: Backward | None = None
    raised_in: str = ""
    own_generator: bool = False
    stage: str = ""

    @staticmethod
    def of(result: Result, difference: Difference | None = None) -> Symptom:
        own_generator = result.origin.get("draw_seed") is not None
        if not (difference := difference or result.first_difference):
            return Symptom(
                result.signature or Signature(outcome=result.outcome), own_generator=own_generator, stage=result.stage
            )
        kind = Kind.VALUE if difference.kind in NUMBERS else difference.kind
        path = difference.path if kind is Kind.PYTHON_STATE else ""
        signature = replace(difference.signature, kind=kind, where="", path=path)
        return Symptom(signature, difference.point.backward, difference.raised_in, own_generator, result.stage)

    @property
    def kind(self) -> Kind | None:
        return self.signature.kind

    @property
    def needs_backward(self) -> bool:
        """A crash or a hang does not say."""
        return bool(self.backward) or self.kind is None

    @property
    def is_hang(self) -> bool:
        return self.signature.outcome is Outcome.TIMEOUT

    def variation_of_parts(self, original: Variation) -> Variation:
        """Keywords and blocks have become part of the listing."""
        return original if original.warm or (original.every_backward and self.needs_backward) else PLAIN

    def anywhere(self) -> Symptom:
        """It no longer says which of Python's state differs."""
        return replace(self, signature=replace(self.signature, path=""))

    def differences_in(self, result: Result) -> list[Difference]:
        found = [(it, Symptom.of(result, it)) for it in result.differences if it.red]
        # Wrong numbers in a forward spoil its backward, and are another failure.
        spoilt = self.backward and any(it.kind is Kind.VALUE and not it.backward for _, it in found)
        return [] if spoilt else [difference for difference, symptom in found if self in (symptom, symptom.anywhere())]

    def shows_in(self, result: Result) -> bool:
        if not result.outcome.fails or "eager" in result.beneath:
            return False
        return bool(self.differences_in(result)) if self.kind else Symptom.of(result) == self
