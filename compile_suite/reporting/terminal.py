"""Plain-text reports."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence

from compile_suite.model import Result
from compile_suite.modes.ordering import first_failing_modes, first_failure, in_order
from compile_suite.reporting.text import aligned, family_table, headline, plural, printable

_MOST_NOTES = 10
_TORCH_FRAMES = re.compile(r'(?:  File "[^"]*/torch/.*\n(?:    .*\n)*){2,}(?=  File)')  # --json keeps them


def differences(result: Result) -> Iterator[str]:
    for difference in result.differences:
        if str(difference) != result.message:
            yield f"{'also' if difference.red else 'note'}: {difference}"
    yield from (f"note: {note}" for note in result.notes)


def compilation(result: Result) -> Iterator[str]:
    yield from (f"graph break: {found}" for found in result.breaks)
    yield from (f"recompile: {reason}" for reason in result.recompiles)
    if result.escaped_ops:
        yield f"escaped operators: {', '.join(result.escaped_ops)}"


def explain(result: Result) -> str:
    """Everything about one cell, most important first."""
    lines = [f"{result.outcome} in {result.mode}" + (f": {result.message}" if result.message else "")]
    lines += [*filter(None, [result.verdict]), *differences(result), *compilation(result)]
    if result.traceback:
        lines += ["", result.traceback.rstrip()]
    return printable("\n".join(lines))


def red_cells(results: Sequence[Result]) -> Iterator[str]:
    first = first_failing_modes(results)
    for result in in_order(result for result in results if not result.ok):
        layer = first.get(result.row)
        yield f"RED {result.scenario} [{result.mode}, {result.environment}]" + (
            f", first failing mode: {layer}" if layer else ""
        )
        yield f"    {headline(result)}"
        if result.rerun:
            yield f"    rerun: {result.rerun}"


def summary(results: Sequence[Result], with_table: bool = True) -> str:
    lines = aligned(family_table(results)) if with_table else []
    remarks = in_order(r for r in results if r.ok and r.verdict and not r.xfail)
    if remarks:
        lines += ["", f"{plural(len(remarks), 'green cell')} to look at:"]
        for result in remarks[:_MOST_NOTES]:
            lines += [f"  {result.scenario} [{result.mode}]", textwrap.indent(result.verdict, "    ")]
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
    return [f"compared {plural(cell.calls, 'call')}, {backward}"] if cell.calls else []


def check_report(results: Sequence[Result]) -> str:
    """The cells of one ``check`` target on one device."""
    layer = next(iter(first_failing_modes(results).values()), None)
    culprit = first_failure(results) or next((r for r in results if not r.ok), None)
    state = f"first failing mode: {layer}" if layer else str(culprit.outcome) if culprit else "pass"
    lines = [f"{results[0].scenario} on {results[0].device}: {state}"]
    for result in results:
        graphs = f" ({plural(result.graphs, 'graph')})" if result.graphs else ""
        lines.append(f"  {result.mode:9} {result.outcome}{graphs}")
    details = [f"{culprit.mode}: {culprit.message}", *differences(culprit)] if culprit else []
    modes_of: dict[str, list[str]] = {}
    for result in results:
        for line in differences(result) if result.ok else ():
            modes_of.setdefault(line, []).append(result.mode)
    details += [f"{', '.join(modes)}: {line}" for line, modes in modes_of.items()]
    details += [] if culprit else _reach(results)
    details += dict.fromkeys(line for result in results for line in compilation(result))
    if culprit and culprit.traceback:
        details += _TORCH_FRAMES.sub("  ... in torch\n", culprit.traceback).rstrip().splitlines()[-30:]
    return printable("\n".join([*lines, *(f"  {line}" for line in details)]))
