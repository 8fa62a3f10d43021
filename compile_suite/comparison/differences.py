"""The differences between the trace of eager and the trace of a mode."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compile_suite.comparison.contents import is_moved_by_dynamo
from compile_suite.comparison.numbers import Tolerance, compare_numbers
from compile_suite.comparison.poison import POISON
from compile_suite.comparison.trace import Node, Numbers, Observation, Trace
from compile_suite.model import Difference, Kind
from compile_suite.model.comparison import Comparison, Rules

_STRUCTURE = ("type", "length", "keys", "attributes")
_METADATA = (*_STRUCTURE, "dtype", "shape", "device", "layout", "requires_grad", "stride")
_NOTES = (Kind.STRIDE, Kind.SIGNED_ZERO)
_MOST = 20


@dataclass
class _Comparer:
    rules: Rules
    references: Sequence[Trace]
    found: Comparison = field(default_factory=Comparison)
    _said: set[tuple[str, str]] = field(default_factory=set)
    _rounded: list[str] = field(default_factory=list)

    def traces(self, expected: Trace, actual: Trace) -> Comparison:
        for index, (eager, mode) in enumerate(itertools.zip_longest(expected.observations, actual.observations)):
            if not self._same_step(eager, mode):
                break
            self._observation(index, eager, mode)
        if self._rounded:
            others = f" and {len(self._rounded) - 1} more" if len(self._rounded) > 1 else ""
            self.found.notes.append(f"accepted by the float64 rule: {self._rounded[0]}{others}")
        self.found.differences.sort(key=lambda difference: not difference.red)
        del self.found.differences[_MOST:], self.found.notes[_MOST:]
        return self.found

    def _add(self, kind: Kind, step: Observation, path: str, detail: str, lenient: bool = False, **facts: Any) -> None:
        if (kind, path) not in self._said:  # wrong state stays wrong in every later observation
            self._said.add((kind, path))
            red = self.rules.strict or not (lenient or kind in _NOTES)
            self.found.differences.append(
                Difference(kind=kind, where=step.label, call=step.call, path=path, detail=detail, red=red, **facts)
            )

    def _same_step(self, eager: Observation | None, mode: Observation | None) -> bool:
        name = self.rules.name
        expected, raised = eager and eager.raised, mode and mode.raised
        if mode and raised and not expected:
            kind = Kind.BACKWARD_ERROR if mode.backward else Kind.ERROR
            self._add(kind, mode, "", f"eager returns, {name} raises {raised}", error_type=raised.name)
        elif eager and expected and not raised:
            self._add(Kind.SWALLOWED_ERROR, eager, "", f"eager raises {expected}; {name} returns")
        elif not eager or not mode or eager.label != mode.label:
            first, second = (step or Observation("nothing more") for step in (eager, mode))
            self._add(Kind.SEQUENCE, first, "", f"eager goes on to {first.label}, {name} to {second.label}")
        elif expected and raised and raised.by_compiler and not expected.by_compiler:
            detail = f"eager raises {expected}; {name} fails with {raised}"
            self._add(Kind.COMPILER_FAILURE, mode, "", detail, error_type=raised.name)
        elif expected and raised and expected.types[0] not in raised.types:
            detail = f"eager raises {expected}; {name} raises {raised}"
            self._add(Kind.ERROR_TYPE, mode, "", detail, error_type=raised.name)
        else:
            return True
        return False

    def _observation(self, index: int, eager: Observation, mode: Observation) -> None:
        explained: set[str] = set()  # paths whose parts need not line up
        paths = sorted({**eager.nodes, **mode.nodes}.items(), key=lambda item: item[1].role != "output")
        for path, node in paths:
            expected, actual = eager.nodes.get(path), mode.nodes.get(path)
            if path in self.rules.unrepeatable or (self.rules.metadata_only and node.role != "output"):
                explained.add(path)
            elif expected is None or actual is None:
                if node.parent not in explained and not (self.rules.metadata_only and node.parent):
                    only = "eager" if expected else self.rules.name
                    self._add(
                        _kind("keys", node), eager, path, f"exists only in {only}", node.incidental, root=node.root
                    )
                explained.add(path)
            elif self._facts(eager, path, expected, actual):
                explained.add(path)
            if expected and actual and path not in self.rules.unrepeatable and not self.rules.metadata_only:
                self._contents(index, eager, path, expected, actual)

    def _facts(self, step: Observation, path: str, expected: Node, actual: Node) -> bool:
        differs = False
        for fact, value in expected.facts.items():
            other = actual.facts.get(fact, value)
            if self.rules.metadata_only and (fact not in _METADATA or _may_equal(value, other)):
                continue
            if value != other:
                differs = True
                detail = (f"{fact}: " if fact in _STRUCTURE else "") + _contrast(value, other, self.rules.name)
                by_design = expected.incidental or (fact in ("device", "value") and is_moved_by_dynamo(path))
                related = [node.related for node in (expected, actual) if node.related]
                self._add(_kind(fact, expected), step, path, detail, by_design, root=expected.root, related=related)
                if fact in ("type", "dtype", "shape", "layout", "identity", "length"):  # the rest follows from it
                    break
        return differs

    def _contents(self, index: int, step: Observation, path: str, expected: Node, actual: Node) -> None:
        if why := expected.uncompared or actual.uncompared:
            if not expected.uncompared and expected.facts == actual.facts:
                self._add(Kind.UNREADABLE, step, path, why, root=expected.root)
            elif (note := f"not compared: {path}, since {why}") not in self.found.notes:
                self.found.notes.append(note)
        first, second = expected.numbers, actual.numbers
        if not first or not second or (first.dtype, first.shape) != (second.dtype, second.shape):
            return
        # A Python float may have come out of a float32 tensor.
        precision = first.dtype if "dtype" in expected.facts else torch.float32
        references = list(self._references(index, step.label, path, first))
        tolerance = Tolerance(self.rules.rtol, self.rules.atol)
        for finding in compare_numbers(first, second, precision, tolerance, references, self.rules.name):
            if finding.kind is None:
                self._rounded.append(f"{step.label}, {path} ({finding.detail})")
                continue
            kind = Kind(expected.role) if finding.kind is Kind.VALUE and expected.role != "output" else finding.kind
            facts = {"root": expected.root, "elements": finding.elements, "gap": finding.gap}
            self._add(kind, step, path, finding.detail, expected.incidental, **facts)
            self.found.may_be_rounding |= finding.kind is not Kind.SIGNED_ZERO
            self.found.poisoned |= finding.actual == POISON

    def _references(self, index: int, where: str, path: str, like: Numbers) -> Iterator[Numbers]:
        for trace in self.references:
            steps = trace.observations
            node = steps[index].nodes.get(path) if index < len(steps) and steps[index].label == where else None
            if not node or not node.numbers or node.numbers.shape != like.shape:
                return  # this run took another path
            yield node.numbers


def _kind(fact: str, node: Node) -> Kind:
    if fact not in (*_STRUCTURE, "value"):
        return Kind(fact)
    if node.role == "output":
        return Kind.VALUE if fact == "value" else Kind.STRUCTURE
    return Kind.PYTHON_STATE if node.role == "state" else Kind.GRADIENT


def _may_equal(value: object, other: object) -> bool:
    """A fake tensor does not know a size that depends on data."""
    if not (isinstance(value, list) and isinstance(other, list) and len(value) == len(other)):
        return False
    return all(second is None or first == second for first, second in zip(value, other, strict=True))


def _contrast(value: object, other: object, name: str) -> str:
    if isinstance(value, list) and isinstance(other, list) and all(isinstance(item, str) for item in value + other):
        only = [sorted(set(one) - set(two)) for one, two in ((value, other), (other, value))]
        return f"only in eager {only[0][:5]}, only in {name} {only[1][:5]}"
    return f"eager {str(value)[:200]}, {name} {str(other)[:200]}"


def compare(expected: Trace, actual: Trace, rules: Rules, references: Sequence[Trace] = ()) -> Comparison:
    """``references`` is empty, or the float64 run followed by its runs with simulated rounding."""
    with torch.device("cpu"):
        return _Comparer(rules, references).traces(expected, actual)
