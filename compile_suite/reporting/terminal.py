"""Plain-text reports."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compile_suite.model import Outcome, Result
from compile_suite.model.variation import FORWARD, variation_named
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import first_failing_modes, first_failure, in_order
from compile_suite.reporting.cost import cost_table, side_by_side
from compile_suite.reporting.coverage import ESCAPED, NEVER_TRIED, Core, coverages, named, suspects
from compile_suite.reporting.facts import (
    compilation,
    differences,
    distinct_failures,
    facts_of,
    on_timing,
    reach,
    remarks_on,
)
from compile_suite.reporting.support import support_tables
from compile_suite.reporting.text import aligned, family_table, headline, plural, printable

_MOST_NOTES = 10
_TORCH_FRAMES = re.compile(r'(?:  File "[^"]*/torch/.*\n(?:    .*\n)*){2,}(?=  File)')  # --json keeps them


def explain(result: Result) -> str:
    """Everything about one cell, most important first."""
    lines = [f"{result.outcome} in {result.column}" + (f": {result.message}" if result.message else "")]
    lines += map(str, facts_of(result))
    if result.traceback:
        lines += ["", result.traceback.rstrip()]
    return printable("\n".join(lines))


def red_cells(results: Sequence[Result]) -> Iterator[str]:
    first = first_failing_modes(it for it in results if mode_named(it.mode).built_in)
    red, suspected = in_order(result for result in results if not result.ok), _suspected(results)
    sharing = defaultdict(list)
    for result in red:
        ways = frozenset((it.outcome, *it.kinds) for it in result.failures if not it.ok)
        sharing[result.column, result.environment, suspected.get(id(result)) or id(result), ways].append(result)
    for result, *others in sharing.values():
        # One backend is no layer of another.
        layer = (first if mode_named(result.mode).built_in else first_failing_modes([result])).get(result.row)
        yield f"RED {result.scenario} [{result.column}, {result.environment}]" + (
            f", first failing mode: {layer}" if layer else ""
        )
        news = [it for it in distinct_failures(result) if not it.ok]
        # What is new comes first, and the verdict names it.
        yield f"    {result.verdict if news and result.failures[0].ok else headline(result)}"
        yield from (f"    also: {it.outcome}: {it.message}" for it in news[1:])
        if operators := suspected.get(id(result)):
            yield f"    points to: {', and to '.join(map(named, operators))}"
        if others:
            yield f"    so {'does 1 more cell' if len(others) == 1 else f'do {len(others)} more cells'}: " + ", ".join(
                other.scenario for other in others
            )
        if result.rerun:
            yield f"    rerun: {result.rerun}"


def _suspected(results: Sequence[Result]) -> dict[int, tuple[tuple[str, ...], ...]]:
    """For each cell with red samples, by its identity, the operators that those point to."""
    columns = defaultdict(list)
    for result in results:
        columns[result.column, result.environment].append(result)
    blame = {
        id(part): names for cells in columns.values() for names, parts in suspects(cells).items() for part in parts
    }
    return {
        id(result): _narrowest({blame[id(part)] for part in result.failures if not part.ok} - {()})
        for result in results
        if result.failures
    }


def _narrowest(ties: set[tuple[str, ...]]) -> tuple[tuple[str, ...], ...]:
    """A tie adds nothing if another sample of the cell points to a part of it."""
    return tuple(sorted(tie for tie in ties if not any({*other} < {*tie} for other in ties)))


def _core_operators(results: Sequence[Result], core: Core) -> list[str]:
    lines = []
    found = coverages(results, core)
    for coverage in found:
        lines.append(f"  {coverage.column}: {coverage.total()}")
    rests = {
        (state, coverage.why_not(name), name)
        for coverage in found
        for state in (ESCAPED, NEVER_TRIED)
        if len(coverage.operators(NEVER_TRIED)) <= 2 * _MOST_NOTES  # the page has a longer list
        for name in coverage.operators(state, core_only=True)
    }
    for (state, why), group in itertools.groupby(sorted(rests), key=lambda rest: rest[:2]):
        lines.append(f"  {state}, since {why}: {', '.join(named([name]) for _, _, name in group)}")
    return ["", "core ATen operators:", *lines] if lines else []


def summary(results: Sequence[Result], with_table: bool = True, core: Core | None = None) -> str:
    lines = aligned(family_table(results)) if with_table else []
    if costs := cost_table(results):
        lines += ["", *aligned(costs)]
    if tables := support_tables(results):
        lines += ["", "support:", *(f"  {table.title}: {table.total()}" for table in tables)]
    lines += _core_operators(results, core or {})
    for title, entries in remarks_on(results):
        lines += ["", title + ":" * bool(entries), *(f"  {it}".replace("\n", "\n    ") for it in entries[:_MOST_NOTES])]
        if len(entries) > _MOST_NOTES:
            lines.append(f"  and {len(entries) - _MOST_NOTES} more, which the results file holds")
    if red := list(red_cells(results)):
        lines += ["", *red]
    return printable("\n".join(lines))


def check_report(results: Sequence[Result]) -> str:
    """The cells of one ``check`` target, or of one callable of a script, on one device."""
    by_variation: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_variation[result.variation].append(result)
    plain = by_variation.pop(results[0].variation)
    how = ", forward only" * (plain[0].variation == FORWARD.name)
    state = _state(plain)
    if all(cell.ok for cell in plain) and (red := [cell.variation for cell in results if not cell.ok]):
        state = f"fails with --vary {','.join(dict.fromkeys(variation_named(name).vary for name in red))}"
    lines = [f"{plain[0].scenario} on {plain[0].device}{how}: {state}", *_indented(_cells(plain))]
    details = _details(plain)
    lines += _indented(details)
    for variation, cells in by_variation.items():
        news = [line for line in _details(cells) if line not in details or line.startswith(" ")]
        vary = variation_named(variation).vary
        lines += _indented([f"with --vary {vary}: {_state(cells)}", *_indented([*_cells(cells), *news])])
    lines += _indented(aligned(side_by_side(results)))
    for result in results:
        lines += _indented([line for fact in on_timing(result) for line in f"{result.column}: {fact}".splitlines()])
    return printable("\n".join(lines))


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _culprit(results: Sequence[Result]) -> Result | None:
    return first_failure(results) or next((r for r in results if r.outcome is not Outcome.PASS), None)


def _state(results: Sequence[Result]) -> str:
    layer, culprit = next(iter(first_failing_modes(results).values()), None), _culprit(results)
    passed = "pass, but the backend handed work back" if any(it.is_delegated for it in results) else "pass"
    slow = "; ".join(
        f"{why} in {', '.join(it.mode for it in results if it.verdict == why)}"
        for why in dict.fromkeys(it.verdict for it in results if it.cost and it.verdict)
    )
    return f"first failing mode: {layer}" if layer else str(culprit.outcome) if culprit else slow or passed


def _cells(results: Sequence[Result]) -> list[str]:
    width = max([9, *(len(result.mode) + 1 for result in results if mode_named(result.mode).built_in)])
    return [
        f"{r.mode:{width}} {r.outcome}"
        + f" ({plural(r.graphs, 'graph')})" * bool(r.graphs)
        + ", delegated" * r.is_delegated
        for r in results
    ]


def _details(results: Sequence[Result]) -> list[str]:
    culprit = _culprit(results)
    # A known limit in a low layer must not hide a fault in a higher one.
    shown = [culprit] if culprit else []
    shown += [r for r in results if r.outcome.fails and not r.limits][:1] if culprit and culprit.limits else []
    details = [line for cell in shown for line in (f"{cell.mode}: {cell.message}", *map(str, differences(cell)))]
    modes_of: dict[str, list[str]] = {}
    for result in results:
        for line in map(str, differences(result)) if result.ok else ():
            modes_of.setdefault(line, []).append(result.mode)
    details += [f"{', '.join(modes)}: {line}" for line, modes in modes_of.items()]
    if not culprit and (compared := reach(max(results, key=lambda result: result.calls))):
        details.append(f"compared {compared}")
    details += dict.fromkeys(str(fact) for result in results for fact in compilation(result))
    if shown and shown[-1].traceback and not shown[-1].lines:
        details += _TORCH_FRAMES.sub("  ... in torch\n", shown[-1].traceback).rstrip().splitlines()[-30:]
    return details
