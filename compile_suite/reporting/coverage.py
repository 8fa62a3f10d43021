"""How far a run reached among the ATen operators, and which of them its failures point to."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

from compile_suite.model import Result
from compile_suite.model.delegation import among
from compile_suite.model.point import Backward
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import column_order

Core = Mapping[str, Mapping[str, str]]  # for each torch version, its core operators and what keeps each from a graph

STATES = ("agreed", "differed", "delegated", "escaped", "never tried")
AGREED, DIFFERED, DELEGATED, ESCAPED, NEVER_TRIED = STATES
_SAVES_A_RESULT = "aten.detach.default"  # autograd puts it beside each operator whose backward reads the result


@dataclass
class Coverage:
    """Of one column of the matrix."""

    column: str
    core: Mapping[str, str]
    states: dict[str, str]
    failing: dict[tuple[str, ...], list[Result]]  # the failing samples, by the operators that they point to
    bystanders: set[str]  # those in cells that fail

    def operators(self, state: str, core_only: bool = False) -> list[str]:
        return [name for name, its in self.states.items() if its == state and (name in self.core or not core_only)]

    def why_not(self, operator: str) -> str:
        if self.states[operator] == ESCAPED:
            return "it ran only outside a graph"
        if self.states[operator] == DELEGATED:
            return "the backend handed it back, or some of each graph that it stood in"
        if operator in self.bystanders:
            return "it stood only in cells that fail"
        return self.core.get(operator) or "no cell of this run leads to it"

    def cells_of(self, operator: str) -> list[str]:
        return sorted({it.scenario for suspects, parts in self.failing.items() if operator in suspects for it in parts})

    def total(self) -> str:
        counts = Counter(self.states[name] for name in self.core)
        reached = counts[AGREED] + counts[DIFFERED] + counts[DELEGATED]
        others = sum(state in (AGREED, DIFFERED, DELEGATED) for state in self.states.values()) - reached
        states = ", ".join(f"{counts[state]} {state}" for state in STATES if counts[state])
        return f"{reached} of {len(self.core)} reached the backend ({states}), and {others} outside the core set"


def coverages(cells: Sequence[Result], core: Core) -> list[Coverage]:
    columns = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (cell.environment, column_order(cell))):
        if cell.torch in core and mode_named(cell.mode).compiles:
            columns[f"{cell.column}, {cell.environment}"].append(cell)
    return [_coverage(name, members, core[members[0].torch]) for name, members in columns.items()]


def _coverage(column: str, cells: list[Result], core: Mapping[str, str]) -> Coverage:
    escaped = {name.replace("::", ".") for cell in cells for name in cell.escaped_ops if name.startswith("aten::")}
    states = {name: ESCAPED if name.rpartition(".")[0] in escaped else NEVER_TRIED for name in core}
    agreeing = [cell for cell in cells if cell.outcome.agrees]
    states |= {name: DELEGATED for cell in agreeing for name in _reached(cell)}
    for cell in (cell for cell in agreeing if not cell.delegated_to):
        states |= dict.fromkeys(_reached(cell) - among(_reached(cell), cell.passed_through), AGREED)
    states |= dict.fromkeys(escaped - {name.rpartition(".")[0] for name in states}, ESCAPED)
    failing = suspects(cells)
    states |= {name: DIFFERED for names in failing for name in names}
    bystanders = {name for cell in cells if cell.outcome.fails for name in _reached(cell)}
    return Coverage(column, core, dict(sorted(states.items())), failing, bystanders)


def _reached(result: Result) -> set[str]:
    return {*result.forward_ops, *result.backward_ops}


def suspects(cells: Sequence[Result]) -> dict[tuple[str, ...], list[Result]]:
    """The failing samples of one column, by the operators that each most likely fails for.

    A sample's graph holds bystanders too, such as views. They also stand in many cells that agree, and a wrong operator
    in few. So each operator is scored by the share of its cells in which it stands in a failing graph. Of equals, the
    one that explains more cells is taken, and then the one that the sample is named after.
    """
    failing = Counter(name for cell in cells for name in {name for it in cell.failures for name in _involved(it)})
    standing = Counter(name for cell in cells if cell.outcome.agrees or cell.samples for name in _reached(cell))
    found = defaultdict(list)
    for failure in (failure for cell in cells for failure in cell.failures):
        called = failure.sample_name.partition("(")[0].lower()
        scores = {
            name: (
                Fraction(failing[name], max(failing[name], standing[name])),
                failing[name],
                name.split(".")[1].strip("_").removesuffix("_backward") in called,
            )
            for name in _involved(failure)
        }
        best = max(scores.values(), default=None)
        found[tuple(sorted(name for name, score in scores.items() if score == best))].append(failure)
    return dict(sorted(found.items()))


def _involved(failure: Result) -> list[str]:
    """Where the results are right and only the gradients wrong, the backward graph is the one to look at."""
    in_backward = failure.first_difference and failure.first_difference.point.backward is Backward.PLAIN
    names = (failure.backward_ops if in_backward else []) or failure.forward_ops
    computing = [name for name in names if "." in name and name != _SAVES_A_RESULT]
    return computing or [name for name in names if name == _SAVES_A_RESULT]


def named(operators: Sequence[str]) -> str:
    names = [name.removesuffix(".default") for name in operators]
    more = f" or {len(names) - 4} more" if len(names) > 4 else ""
    return " or ".join(names[:4]) + more
