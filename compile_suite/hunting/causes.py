"""What stands for the cause of a shrunk failure, and so decides which failures are one finding. No torch."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

from compile_suite.hunting.programs import PLAIN, specifics_of
from compile_suite.model import Difference, Kind
from compile_suite.shrinking.listing import Sizes
from compile_suite.shrinking.symptom import Symptom
from compile_suite.shrinking.trials import Trial

VARYING, OVERLAPPING = "varying arguments", "overlapping arguments"
_CIRCUMSTANCES = frozenset({VARYING, OVERLAPPING})
_NOTHING_SPECIAL = "plain operators"
_EVERYWHERE = {*PLAIN, "_to_copy", "copy", "copy_", "expand", "permute", "slice_scatter", "unsqueeze", "view"}
_SITE = " at "
_NONE = "gradient for None"
# Errors of many causes surface in these places, so the place says nothing.
_CROSSROADS = (
    *("__init__.py", "_ops.py", "cpp_builder.py", "exc.py", "fake_tensor.py", "functional_tensor.py"),
    *("collect_metadata_analysis.py", "graph.py:_engine_run_backward", "interpreter.py", "utils.py"),
)


@dataclass(frozen=True)
class Cause:
    """A symptom, and what a program needs in order to show it once every step is as plain as it can be."""

    symptom: str
    labels: frozenset[str]
    # The ATen operators that the backend was handed, where numbers are wrong. A title does not hold them.
    lowered: frozenset[str] = field(default=frozenset(), compare=False)

    @staticmethod
    def of(trial: Trial) -> Cause:
        symptom, prepared, listing = trial.symptom, trial.prepared, trial.listing
        memories = [prepared.forms[name].memory for name in listing.inputs]
        circumstances = {
            VARYING: len(listing.calls) > 1 or listing.sizes is not Sizes.STATIC,
            OVERLAPPING: any(one & other for one, other in itertools.combinations(memories, 2)),
        }
        labels = specifics_of(listing) | {it for it, holds in circumstances.items() if holds}
        handed = trial.result.backward_ops if symptom.backward else trial.result.forward_ops
        lowered = {name.removeprefix("aten::").removeprefix("aten.").partition(".")[0] for name in handed} - _EVERYWHERE
        return Cause(
            _name_of(symptom, trial.difference), labels, frozenset(lowered if symptom.kind is Kind.VALUE else ())
        )

    @staticmethod
    def titled(title: str) -> Cause:
        symptom, _, labels = title.partition(":")
        return Cause(symptom.strip(), frozenset(map(str.strip, labels.split(","))) - {_NOTHING_SPECIAL, ""})

    @property
    def title(self) -> str:
        labels = [*(sorted(self.operators) or [_NOTHING_SPECIAL]), *sorted(self.labels & _CIRCUMSTANCES)]
        return f"{self.symptom}: {', '.join(labels)}"

    @property
    def operators(self) -> frozenset[str]:
        return self.labels - _CIRCUMSTANCES

    @property
    def is_told_by_symptom(self) -> bool:
        return _SITE in self.symptom or self.symptom == _NONE

    def explains(self, other: Cause) -> bool:
        """An error from one place in the compiler is one bug whatever leads there, and so is a gradient for None.

        Otherwise the other must need all that this one needs, in the same circumstances. Plain operators explain only
        plain ones, since the other's did not fail when they were made plain. Where arguments must overlap, the
        operators only decide which elements meet. And one faulty ATen operator explains all that decompose into it.
        """
        if self.symptom != other.symptom or self.is_told_by_symptom:
            return self.symptom == other.symptom
        alike = self.labels & _CIRCUMSTANCES == other.labels & _CIRCUMSTANCES
        contained = self.operators <= other.operators if self.operators else not other.operators
        lowers_alike = len(self.operators) == len(self.lowered) == 1 and self.lowered <= other.lowered
        return alike and (contained or lowers_alike or OVERLAPPING in self.labels)


def _name_of(symptom: Symptom, difference: Difference | None) -> str:
    signature = symptom.signature
    if difference and difference.kind is Kind.GRADIENT and not difference.elements:
        return _NONE if difference.none_in_eager else "missing gradient"
    if symptom.kind is Kind.VALUE:
        return "gradient" if symptom.backward else "value"
    if symptom.raised_in and not symptom.raised_in.startswith(_CROSSROADS):
        return f"error{_SITE}{symptom.raised_in.replace('.py:', '.')}"
    backward = "in backward" * bool(symptom.backward and symptom.kind is not Kind.BACKWARD_ERROR)
    return " ".join(filter(None, [str(symptom.kind or signature.outcome), signature.error_type, backward]))
