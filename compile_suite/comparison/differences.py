"""The differences between the trace of eager and the trace of a mode."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compile_suite.comparison.contents import is_moved_by_dynamo
from compile_suite.comparison.integers import is_flip
from compile_suite.comparison.noise import NO_GAP, gap_between, measured_gap
from compile_suite.comparison.numbers import MEANT, compare_across_dtypes, compare_finiteness, compare_numbers
from compile_suite.comparison.poison import POISON
from compile_suite.comparison.trace import Float64Runs, Node, Numbers, Observation, Trace
from compile_suite.eager.marks import Mark
from compile_suite.model import Difference, Kind, Place
from compile_suite.model.comparison import (
    MOST_DIFFERENCES,
    Comparison,
    Excuse,
    Findings,
    Rules,
    Want,
    Witnesses,
    first_of,
)
from compile_suite.model.limit import BETWEEN_OUTPUTS
from compile_suite.model.outcome import ONLY_IF_STRICT
from compile_suite.model.point import END
from compile_suite.standalone.ranks import COLLECTIVES

_STRUCTURE = ("type", "length", "keys", "attributes")
_METADATA = (*_STRUCTURE, "dtype", "shape", "device", "layout", "requires_grad", "stride")
_AFTER_A_FAILURE = 1 << 22  # the elements that the float64 rule still judges then, since it is slow on what is wrong


@dataclass
class _Comparer:
    rules: Rules
    references: Sequence[Trace]
    with_casts: Sequence[Trace]
    probes: Sequence[Trace]
    draws: Trace | None
    found: Comparison = field(default_factory=Comparison)
    _said: set[tuple[Kind, str, str]] = field(default_factory=set)
    _met: set[tuple[str, bytes, bytes]] = field(default_factory=set)  # a path, and the digests of both runs
    _answers: dict[object, Findings] = field(default_factory=dict)
    _has_dtensors: bool = False  # torch then chooses collectives by itself, and may move them out of a backward
    _budget: int = _AFTER_A_FAILURE
    _unjudged: dict[str, None] = field(default_factory=dict)

    def traces(self, expected: Trace, actual: Trace) -> Comparison:
        for index, (eager, mode) in enumerate(itertools.zip_longest(expected.observations, actual.observations)):
            if (actual.stopped and not mode) or self._parts_by_chance(index, eager, mode):
                break
            if self._same_step(eager, mode):
                self._observation(index, eager, mode)
            elif not (eager and mode and mode.point.is_aside and eager.point == mode.point):
                break
        self.found.steps = [step.label for step in expected.observations]
        for why, paths in self.found.uncompared.items():
            self.found.unchecked.append(f"not compared: {first_of([*paths], 5)}, since {why}")
        if self._unjudged:
            self.found.notes.append(f"not judged, since an earlier value is wrong: {first_of([*self._unjudged], 1)}")
        self.found.differences.sort(key=lambda difference: (not difference.red, bool(difference.limit)))
        if not self.draws:  # otherwise some may yet be put down to chance
            self.found.shorten()
        del self.found.unchecked[MOST_DIFFERENCES:]
        return self.found

    def _add(self, kind: Kind, step: Observation, path: str, detail: str, lenient: bool = False, **facts: Any) -> None:
        owed = kind is Kind.STRIDE and path.startswith(self.rules.exact_strides) and not path.endswith(".grad")
        lenient |= kind is Kind.COLLECTIVE and self._has_dtensors
        red = not lenient and (self.rules.strict or owed or kind not in ONLY_IF_STRICT)
        facts |= {"where": step.label, "point": step.point, "call": step.point.call}
        difference = Difference(kind=kind, path=path, detail=detail, red=red, **facts)
        if difference.subject not in self._said and self.rules.owed.covers(kind):
            self._said.add(difference.subject)
            self.found.differences.append(difference)

    def _parts_by_chance(self, index: int, eager: Observation | None, mode: Observation | None) -> bool:
        """Once a draw has reached Python, the body may go another way, or fail its own assertions."""
        steps = self.draws.observations if self.draws else []
        if not steps or (index < len(steps) and not steps[index].drawn):
            return False
        parts = not (eager and mode and eager.point == mode.point)
        if eager and mode and not eager.point.call:
            parts = parts or bool(eager.raised or mode.raised)
        if parts and eager:
            self.found.unchecked.append(f"not compared: from {eager.label} on, where other draws lead elsewhere")
        return parts

    def _same_step(self, eager: Observation | None, mode: Observation | None) -> bool:
        name = self.rules.name
        expected, raised = eager and eager.raised, mode and mode.raised
        if mode and raised and not expected:
            kind = Kind.BACKWARD_ERROR if mode.point.backward else Kind.ERROR
            detail = f"eager returns, {name} raises {raised}"
            self._add(kind, mode, "", detail, error_type=raised.name, raised_in=raised.site, limit=raised.limit)
        elif eager and expected and not raised:
            self._add(Kind.SWALLOWED_ERROR, eager, "", f"eager raises {expected}; {name} returns")
        elif not eager or not mode or eager.label != mode.label:
            first, second = (step.label if step else "nothing more" for step in (eager, mode))
            self._add(Kind.SEQUENCE, eager or Observation(END), "", f"eager goes on to {first}, {name} to {second}")
        elif expected and raised and raised.by_compiler and not expected.by_compiler:
            detail = f"eager raises {expected}; {name} fails with {raised}"
            self._add(Kind.COMPILER_FAILURE, mode, "", detail, error_type=raised.name, raised_in=raised.site)
        elif expected and raised and expected.types[0] not in raised.types:
            detail = f"eager raises {expected}; {name} raises {raised}"
            self._add(Kind.ERROR_TYPE, mode, "", detail, error_type=raised.name)
        else:
            return True
        return False

    def _observation(self, index: int, eager: Observation, mode: Observation) -> None:
        explained: set[str] = set()  # paths whose parts need not line up
        self._has_dtensors |= any("placement" in node.facts for node in eager.nodes.values())
        paths = sorted({**eager.nodes, **mode.nodes}.items(), key=lambda item: item[1].role != "output")
        for path, node in paths:
            expected, actual = eager.nodes.get(path), mode.nodes.get(path)
            if path in self.rules.unrepeatable or not self._is_owed(node, expected, actual):
                explained.add(path)
                is_effect = node.role == "state" and not (self.rules.owed.effects or node.incidental)
                if is_effect and _essence(expected) != _essence(actual) and not _is_elsewhere(node, eager, mode):
                    self.found.uncompared.setdefault(f"{self.rules.name} does not keep or show it", {})[path] = None
                continue
            if expected is None or actual is None:
                if node.parent not in explained and (self.rules.owed.values or not node.parent):
                    only = "eager" if expected else self.rules.name
                    self._add(
                        _kind("keys", node), eager, path, f"exists only in {only}", node.incidental, root=node.root
                    )
                explained.add(path)
            elif self._facts(index, eager, path, expected, actual):
                explained.add(path)
            if expected and actual and self.rules.owed.values:
                self._contents(index, eager, path, expected, actual)
                self._memory(eager, path, expected, actual)
        if self.references and self.references[0].rankings:
            self._rankings(eager, mode)

    def _rankings(self, eager: Observation, mode: Observation) -> None:
        """Each index in a list may be a near tie, and yet none may occur twice."""
        given = _lists_of_integers(mode)
        for path, indices in _lists_of_integers(eager).items():
            if (*indices,) in self.references[0].rankings and len({*given[path]}) < len(given[path]):
                self._add(Kind.VALUE, eager, path, f"an index occurs twice in {self.rules.name}, and not in eager")

    def _is_owed(self, node: Node, expected: Node | None, actual: Node | None) -> bool:
        owed = self.rules.owed
        if node.role == "output":
            return True
        if node.role == "gradient":
            return owed.values and owed.gradients
        is_kept = expected and actual and actual.is_kept and all("dtype" in it.facts for it in (expected, actual))
        return owed.values and (owed.effects or bool(is_kept))

    def _facts(self, index: int, step: Observation, path: str, expected: Node, actual: Node) -> bool:
        differs = False
        for fact, value in expected.facts.items():
            other = actual.facts.get(fact, value)
            if not self.rules.owed.values and (fact not in _METADATA or _may_equal(value, other)):
                continue
            if value != other:
                differs = True
                if fact == "value" and self._is_flip(index, step, path, expected, actual):
                    break
                detail = (f"{fact}: " if fact in _STRUCTURE else "") + _contrast(value, other, self.rules.name)
                is_whole = fact == "value" and expected.whole is not None
                detail += MEANT * bool(is_whole and self._marks(index, step, path) & (Mark.CAST | Mark.OVERFLOW))
                by_design = expected.incidental or (fact == "device" and is_moved_by_dynamo(path))
                related = [node.related for node in (expected, actual) if node.related]
                limit = (
                    BETWEEN_OUTPUTS
                    if step.point.is_aside and expected.root == "between" and other == "NoneType"
                    else ""
                )
                is_none = fact == "type" and value == "NoneType"
                facts = {"root": expected.root, "related": related, "limit": limit, "none_in_eager": is_none}
                self._add(_kind(fact, expected), step, path, detail, by_design, **facts)
                if fact == "identity" and not self.rules.owed.aliasing:
                    self.found.uncompared.setdefault("only one of the runs has it as an object of its own", {})[
                        path
                    ] = None
                if fact in ("type", "dtype", "shape", "layout", "identity", "length"):  # the rest follows from it
                    break
        return differs

    def _is_flip(self, index: int, step: Observation, path: str, expected: Node, actual: Node) -> bool:
        """Whether a Python integer or boolean differs only since rounding met a step."""
        if expected.whole is None or actual.whole is None or not self.rules.owed.values:
            return False
        runs = [run for run in (*self.references, *self.probes) if run.flips is not None and self.references[1:]]
        nodes = filter(None, (_node_in(run, index, step.label, path) for run in runs))
        if is_flip(expected.whole, actual.whole, runs, {node.whole for node in nodes}, self._marks(index, step, path)):
            self.found.accepted.setdefault(Excuse.STEP, []).append(f"{step.label}, {path}")
            return True
        self._want(Want.RUNS | Want.PROBES if runs else Want.RUNS, Place.at(step.point, path), expected)
        return False

    def _marks(self, index: int, step: Observation, path: str) -> Mark:
        node = _node_in(self.references[0], index, step.label, path) if self.references else None
        return node.marks if node else Mark.NONE

    def _want(self, wants: Want, place: Place, node: Node) -> None:
        """Probes are many, so they are made only for the first failure, which decides the outcome."""
        decides = (node.data or not node.incidental) and not self._has_failed
        self.found.wants |= wants if decides else wants & ~Want.PROBES
        self.found.unsettled.add(place)

    @property
    def _has_failed(self) -> bool:
        """With other draws, a failure may yet be put down to chance."""
        return not self.draws and bool(self.found.red)

    def _memory(self, step: Observation, path: str, expected: Node, actual: Node) -> None:
        if expected.incidental:
            return
        name, first, second = self.rules.name, expected.placement, actual.placement
        comparable = first and second and first.strides == second.strides and expected.related == actual.related
        if comparable and first and second and first.offset != second.offset and (base := expected.related):
            detail = f"eager begins {first.offset} bytes into {base.path}, {name} {second.offset}"
            self._add(Kind.OFFSET, step, path, detail, root=expected.root, related=[base])
        for other in actual.overlaps:
            if other not in expected.overlaps and other in step.nodes:
                detail = f"eager has its own memory, {name} shares it with {other}"
                self._add(Kind.ALIAS, step, path, detail, root=expected.root, related=[Place.at(step.point, other)])

    def _contents(self, index: int, step: Observation, path: str, expected: Node, actual: Node) -> None:
        if why := expected.uncompared or actual.uncompared:
            if not expected.uncompared and (actual.failed or expected.facts == actual.facts):
                self._add(Kind.UNREADABLE, step, path, why, expected.incidental, root=expected.root)
            else:
                self.found.uncompared.setdefault(why, {})[path] = None
        first, second = expected.numbers, actual.numbers
        if not first or not second:
            return
        if first.dtype != second.dtype:
            self._beyond_the_dtype(step, path, expected, actual)
        elif first.shape != second.shape:
            if expected.facts.get("shape") == actual.facts.get("shape"):
                why = "it is too large to compare, and a broadcast view in only one of the runs"
                self._add(Kind.UNREADABLE, step, path, why, root=expected.root)
        elif first.digest != second.digest:
            self._numbers(index, step, path, expected, first, second)

    def _beyond_the_dtype(self, step: Observation, path: str, expected: Node, actual: Node) -> None:
        first, second, shapes = expected.numbers, actual.numbers, [it.facts.get("shape") for it in (expected, actual)]
        if self.draws or "dtype" not in expected.facts or "dtype" not in actual.facts:
            return
        if shapes[0] != shapes[1]:
            detail = _contrast(shapes[0], shapes[1], self.rules.name)
            self._add(Kind.SHAPE, step, path, detail, expected.incidental, root=expected.root)
        elif first and second and first.shape == second.shape:
            found = compare_across_dtypes(first, second, self.rules.name)
            self._report(step, Place.at(step.point, path), expected, found)

    def _numbers(self, index: int, step: Observation, path: str, node: Node, first: Numbers, second: Numbers) -> None:
        place = Place.at(step.point, path)
        is_drawn = self.draws and getattr(_node_in(self.draws, index, step.label, path), "drawn", True)
        if not is_drawn:
            if (pair := (path, first.digest, second.digest)) in self._met:  # neither has changed since
                return
            self._met.add(pair)
        # A Python float may have come out of a float32 tensor.
        precision = first.dtype if "dtype" in node.facts else torch.float32
        if is_drawn:
            self._report(step, place, node, compare_finiteness(first, second, self.rules.name))
        elif place in self.rules.settled:
            self._report(step, place, node, self.rules.settled[place])
        elif not self._is_known_noise(path, first, second, precision):
            runs = self._float64_runs(index, step.label, path, first)
            if runs and runs.is_sampled and self._has_failed and not self._affords(path, first):
                return self._want(Want.RUNS, place, node)
            if (asked := (first, second, precision, runs)) not in self._answers:  # as for tied weights
                self._answers[asked] = compare_numbers(first, second, precision, self.rules, runs)
            self._report(step, place, node, self._answers[asked])

    def _affords(self, path: str, array: Numbers) -> bool:
        """Only the first difference of a path is ever reported."""
        if any(found.path == path and found.elements for found in self.found.red):
            return False
        if (count := math.prod(array.shape)) > self._budget:
            self._unjudged[path] = None
            return False
        self._budget -= count
        return True

    def _is_known_noise(self, path: str, first: Numbers, second: Numbers, precision: torch.dtype) -> bool:
        if self.rules.noise is None or not (gap := gap_between(first, second, precision, self.rules)):
            return False
        if gap != NO_GAP:
            self.found.gaps[path] = gap
        elif self.rules.measures_all and (small := measured_gap(first, second)):
            self.found.tolerated[path] = small
        return any(map(gap.is_like, (NO_GAP, *self.rules.noise.get(path, ()))))

    def _report(self, step: Observation, place: Place, node: Node, findings: Findings) -> None:
        if findings.wants:
            self._want(findings.wants, place, node)
        else:
            self.found.settled[place] = findings
        for finding in findings.found:
            if finding.kind is None:
                for excuse in finding.excuses:
                    self.found.accepted.setdefault(excuse, []).append(f"{step.label}, {place.path} ({finding.detail})")
                continue
            self.found.poisoned |= finding.actual == POISON
            kind = Kind(node.role) if finding.kind is Kind.VALUE and node.role != "output" else finding.kind
            facts = {"root": node.root, "elements": finding.elements, "gap": finding.gap}
            self._add(kind, step, place.path, finding.detail, node.incidental and not node.data, **facts)

    def _float64_runs(self, index: int, where: str, path: str, like: Numbers) -> Float64Runs | None:
        def numbers(trace: Trace) -> Numbers | None:
            node = _node_in(trace, index, where, path)  # a run may have taken another path
            return node.numbers if node and node.numbers and node.numbers.shape == like.shape else None

        exact, *samples = [*map(numbers, self.references)] or [None]
        probes = [*map(numbers, self.probes)]
        pairs = [(up, down) for up, down in zip(probes[::2], probes[1::2], strict=True) if up and down]
        if exact is None:
            return None
        node = self.references[0].observations[index].nodes[path]
        with_casts = next((numbers(run) or exact for run in self.with_casts), None)
        found = (*filter(None, samples),), (*itertools.chain(*pairs),), with_casts
        return Float64Runs(exact, node.marks, bool(samples), *found, node.candidates)


def _lists_of_integers(step: Observation) -> dict[str, list[int]]:
    lists = defaultdict(list)
    for node in step.nodes.values():
        if node.whole is not None:
            lists[node.parent].append(node.whole)
    return lists


def _essence(node: Node | None) -> object:
    return node and (node.facts.get("value"), node.numbers and node.numbers.digest)


def _is_elsewhere(node: Node, *steps: Observation) -> bool:
    """Whether one of the runs has met its container before, and lists it there."""
    return any(node.parent in step.nodes and step.nodes[node.parent].related for step in steps)


def _node_in(trace: Trace, index: int, where: str, path: str) -> Node | None:
    steps = trace.observations
    return steps[index].nodes.get(path) if index < len(steps) and steps[index].label == where else None


def _kind(fact: str, node: Node) -> Kind:
    if fact not in (*_STRUCTURE, "value"):
        return Kind(fact)
    if node.root == COLLECTIVES:
        return Kind.COLLECTIVE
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


def compare(expected: Trace, actual: Trace, rules: Rules, witnesses: Witnesses | None = None) -> Comparison:
    samples, with_casts, probes = ([*map(Trace.load, stems)] for stems in witnesses or Witnesses())
    with torch.device("cpu") if torch.get_default_device().type != "cpu" else contextlib.nullcontext():
        draws = Trace.load(rules.draws) if rules.draws else None
        return _Comparer(rules, samples, with_casts, probes, draws).traces(expected, actual)


def unequal_paths(first: Observation, second: Observation) -> frozenset[str]:
    def essence(node: Node | None) -> object:
        return node and (node.facts, node.numbers and node.numbers.digest, node.uncompared, node.overlaps)

    paths = {*first.nodes, *second.nodes}
    return frozenset(path for path in paths if essence(first.nodes.get(path)) != essence(second.nodes.get(path)))
