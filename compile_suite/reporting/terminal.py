"""Plain-text reports."""

from __future__ import annotations

import itertools
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from compile_suite.model import Kind, Outcome, Result
from compile_suite.modes.ordering import first_failing_modes, first_failure, in_order
from compile_suite.reporting.coverage import ESCAPED, NEVER_TRIED, Core, coverages, named, suspects
from compile_suite.reporting.library import calls_checked
from compile_suite.reporting.text import aligned, family_table, headline, plural, printable, unrecorded

_MOST_NOTES = 10
_TORCH_FRAMES = re.compile(r'(?:  File "[^"]*/torch/.*\n(?:    .*\n)*){2,}(?=  File)')  # --json keeps them


def differences(result: Result) -> Iterator[str]:
    strides = [found for found in result.differences if found.kind is Kind.STRIDE and not found.red]
    for difference in result.differences:
        if not result.message.endswith(str(difference)) and difference not in strides[1:]:
            more = f" (and {len(strides) - 1} more)" if strides[1:] and difference is strides[0] else ""
            yield f"{'also' if difference.red else 'note'}: {difference}{more}"
    for failure in _distinct(result)[1:]:
        yield f"also: {failure.outcome}: {failure.message}"
    if len(result.failures) > 1:
        yield f"failing samples: {'; '.join(failure.sample_name for failure in result.failures)}"
    yield from (f"note: {note}" for note in result.notes)


def _distinct(result: Result) -> list[Result]:
    """The first of its samples to fail in each way."""
    firsts: dict[object, Result] = {}
    for failure in result.failures:
        firsts.setdefault((failure.signature, failure.xfail.get("reason")), failure)
    return [*firsts.values()]


def compilation(result: Result) -> Iterator[str]:
    yield from (f"graph break: {found}" for found in result.breaks)
    yield from (f"recompile: {reason}" for reason in result.recompiles)
    if result.escaped_ops:
        yield f"escaped operators: {', '.join(result.escaped_ops)}"


def explain(result: Result) -> str:
    """Everything about one cell, most important first."""
    lines = [f"{result.outcome} in {result.column}" + (f": {result.message}" if result.message else "")]
    lines += [*filter(None, [result.verdict]), *differences(result), *compilation(result)]
    if result.traceback:
        lines += ["", result.traceback.rstrip()]
    return printable("\n".join(lines))


def red_cells(results: Sequence[Result]) -> Iterator[str]:
    first = first_failing_modes(results)
    red, suspected = in_order(result for result in results if not result.ok), _suspected(results)
    sharing = defaultdict(list)
    for result in red:
        sharing[result.column, result.environment, suspected.get(id(result)) or id(result)].append(result)
    for result, *others in sharing.values():
        layer = first.get(result.row)
        yield f"RED {result.scenario} [{result.column}, {result.environment}]" + (
            f", first failing mode: {layer}" if layer else ""
        )
        yield f"    {headline(result)}"
        yield from (f"    also: {it.outcome}: {it.message}" for it in _distinct(result)[1:] if not it.ok)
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
        id(result): tuple(sorted({blame[id(part)] for part in result.failures if not part.ok} - {()}))
        for result in results
        if result.failures
    }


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
    lines += _core_operators(results, core or {})
    if unreviewed := sum(result.xfail.get("reviewed") == "no" for result in results):
        lines += ["", f"not yet reviewed: the xfail entries of {plural(unreviewed, 'cell')}"]
    lines += [line for sentence in unrecorded(results) for line in ("", sentence)]
    remarks = in_order(r for r in results if r.ok and r.verdict and not r.xfail)
    if remarks:
        lines += ["", f"{plural(len(remarks), 'green cell')} to look at:"]
        for result in remarks[:_MOST_NOTES]:
            lines += [f"  {result.scenario} [{result.column}]", textwrap.indent(result.verdict, "    ")]
        if len(remarks) > _MOST_NOTES:
            lines.append(f"  and {len(remarks) - _MOST_NOTES} more, which the results file holds")
    lines += _unchecked(results)
    if red := list(red_cells(results)):
        lines += ["", *red]
    return printable("\n".join(lines))


def _unchecked(results: Sequence[Result]) -> list[str]:
    found = list(dict.fromkeys((r.scenario, note) for r in in_order(results) if r.ok for note in r.unchecked))
    lines = [f"  {scenario}: {note}" for scenario, note in found[:_MOST_NOTES]]
    if len(found) > _MOST_NOTES:
        lines.append(f"  and {len(found) - _MOST_NOTES} more, which the results file holds")
    return ["", "green cells leave this unchecked:", *lines] if found else []


def _reach(results: Sequence[Result]) -> list[str]:
    cell = max(results, key=lambda result: result.calls)
    backward = f"{cell.backwards} with a backward" if cell.backwards else "none with a backward"
    return [f"compared {calls_checked(cell) or plural(cell.calls, 'call')}, {backward}"] if cell.calls else []


def check_report(results: Sequence[Result]) -> str:
    """The cells of one ``check`` target, or of one callable of a script, on one device."""
    by_variation: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        by_variation[result.variation].append(result)
    plain = by_variation.pop("")
    lines = [f"{plain[0].scenario} on {plain[0].device}: {_state(plain)}", *_indented(_cells(plain))]
    details = _details(plain)
    lines += _indented(details)
    for variation, cells in by_variation.items():
        news = [line for line in _details(cells) if line not in details or line.startswith(" ")]
        lines += _indented([f"with --vary {variation}: {_state(cells)}", *_indented([*_cells(cells), *news])])
    return printable("\n".join(lines))


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _culprit(results: Sequence[Result]) -> Result | None:
    return first_failure(results) or next((r for r in results if r.outcome is not Outcome.PASS), None)


def _state(results: Sequence[Result]) -> str:
    layer, culprit = next(iter(first_failing_modes(results).values()), None), _culprit(results)
    return f"first failing mode: {layer}" if layer else str(culprit.outcome) if culprit else "pass"


def _cells(results: Sequence[Result]) -> list[str]:
    return [f"{r.mode:9} {r.outcome}" + (f" ({plural(r.graphs, 'graph')})" if r.graphs else "") for r in results]


def _details(results: Sequence[Result]) -> list[str]:
    culprit = _culprit(results)
    # A known limit in a low layer must not hide a fault in a higher one.
    shown = [culprit] if culprit else []
    shown += [r for r in results if r.outcome.fails and not r.limits][:1] if culprit and culprit.limits else []
    details = [line for cell in shown for line in (f"{cell.mode}: {cell.message}", *differences(cell))]
    modes_of: dict[str, list[str]] = {}
    for result in results:
        for line in differences(result) if result.ok else ():
            modes_of.setdefault(line, []).append(result.mode)
    details += [f"{', '.join(modes)}: {line}" for line, modes in modes_of.items()]
    details += [] if culprit else _reach(results)
    details += dict.fromkeys(line for result in results for line in compilation(result))
    if shown and shown[-1].traceback:
        details += _TORCH_FRAMES.sub("  ... in torch\n", shown[-1].traceback).rstrip().splitlines()[-30:]
    return details
