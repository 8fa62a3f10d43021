"""What there is to say about a cell and about a run. The terminal, the Markdown and the page only lay it out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from compile_suite.files.results import Provenance
from compile_suite.model import Kind, Result
from compile_suite.modes import mode_named
from compile_suite.modes.ordering import in_order
from compile_suite.reporting.cost import doubts, figures, where_time_goes
from compile_suite.reporting.library import calls_checked
from compile_suite.reporting.shrunk import shrunk_lines
from compile_suite.reporting.text import delegation, plural, unrecorded


class Fact(NamedTuple):
    label: str
    text: str

    def __str__(self) -> str:
        return f"{self.label}: {self.text}"


class Remark(NamedTuple):
    """On the green cells of a run."""

    title: str
    entries: Sequence[str] = ()


def facts_of(result: Result) -> Iterator[Fact]:
    """All but its outcome, its message and its traceback, the most important first."""
    if result.xfail:
        yield Fact("known failure", result.xfail.get("reason", ""))
    elif result.verdict:
        yield Fact("verdict", result.verdict)
    yield from (Fact("shrunk", "\n".join(shrunk_lines(part.shrunk))) for part in result.parts if part.shrunk)
    if result.cost:
        yield Fact("cost", "\n".join(f"{label}: {text}" for label, text in figures(result.cost).items()))
    yield from on_timing(result)
    yield from differences(result)
    yield from compilation(result)
    if compared := reach(result):
        yield Fact("compared", compared)
    if result.rerun:
        yield Fact("rerun", result.rerun)


def on_timing(result: Result) -> Iterator[Fact]:
    if cost := result.cost:
        yield from (Fact("note", doubt) for doubt in doubts(cost))
        if cost.profile:
            yield Fact("where the time goes", "\n".join(where_time_goes(cost.profile)))


def differences(result: Result) -> Iterator[Fact]:
    strides = [found for found in result.differences if found.kind is Kind.STRIDE and not found.red]
    for difference in result.differences:
        if str(difference) not in result.message and difference not in strides[1:]:
            more = f" (and {len(strides) - 1} more)" if strides[1:] and difference is strides[0] else ""
            yield Fact("also" if difference.red else "note", f"{difference}{more}")
    yield from (Fact("also", f"{failure.outcome}: {failure.message}") for failure in distinct_failures(result)[1:])
    if len(result.failures) > 1:
        names = (failure.sample_name + " (known)" * bool(failure.xfail) for failure in result.failures)
        yield Fact("failing samples", "; ".join(names))
    yield from (Fact("note", note) for note in result.notes)
    if idle := _idle_options(result):
        yield Fact("options that change no sample's result", idle)


def _idle_options(result: Result) -> str:
    return ", ".join(name for name, matters in result.options.items() if not matters)


def distinct_failures(result: Result) -> list[Result]:
    """The first of its samples to fail in each way."""
    firsts: dict[object, Result] = {}
    for failure in result.failures:
        firsts.setdefault((failure.signature, failure.xfail.get("reason")), failure)
    return [*firsts.values()]


def compilation(result: Result) -> Iterator[Fact]:
    yield from (Fact("graph break", str(found)) for found in result.breaks)
    yield from (Fact("recompile", reason) for reason in result.recompiles)
    if result.delegated_to:
        yield Fact("delegated", delegation(result))
    if result.escaped_ops:
        yield Fact("escaped operators", ", ".join(result.escaped_ops))


def reach(result: Result) -> str:
    """How much of the program the cell covers."""
    calls = (
        plural(result.samples, "sample") if result.samples else calls_checked(result) or plural(result.calls, "call")
    )
    backward = f"{result.backwards} with a backward" if result.backwards else "none with a backward"
    is_ours = result.source != "scenario"  # a scenario makes its own backward, which is not counted
    return (
        calls + f", {backward}" * is_ours + f", on {plural(result.ranks, 'rank')}" * bool(result.ranks)
        if result.calls
        else ""
    )


def remarks_on(results: Sequence[Result]) -> Iterator[Remark]:
    green = in_order(result for result in results if result.ok)
    if unreviewed := sum(result.xfail.get("reviewed") == "no" for result in results):
        yield Remark(f"not yet reviewed: the xfail entries of {plural(unreviewed, 'cell')}")
    yield from map(Remark, unrecorded(results))
    if notable := [f"{it.scenario} [{it.column}]\n{it.verdict}" for it in green if it.verdict and not it.xfail]:
        yield Remark(f"{plural(len(notable), 'green cell')} to look at", notable)
    if handed := [f"{it.scenario} [{it.column}]: {delegation(it)}" for it in green if it.is_delegated]:
        yield Remark(f"{plural(len(handed), 'green cell')} where the backend handed work back", handed)
    rows = [*{it.scenario: it for it in in_order(results) if it.options}.values()]
    if idle := [f"{it.scenario}: {names}" for it in rows if (names := _idle_options(it))]:
        matter = [matters for it in rows for matters in it.options.values()]
        yield Remark(f"{matter.count(False)} of {plural(len(matter), 'option')} changed no sample's result", idle)
    if used := Counter(excuse for it in green for excuse in it.excuses):
        counts = (f"{excuse}, in {plural(count, 'cell')}" for excuse, count in used.most_common())
        yield Remark("green cells differ from eager by", [*counts])
    if unchecked := _unchecked(green):
        yield Remark("green cells leave this unchecked", unchecked)


def _unchecked(green: Sequence[Result]) -> list[str]:
    """What a mode never promises is said once, so that it crowds out nothing."""
    waivers = {mode_named(it.mode).waiver for it in green}
    notes = ((it.scenario, note) for it in green for note in it.unchecked)
    return [*dict.fromkeys(note if note in waivers else f"{scenario}: {note}" for scenario, note in notes)]


def origins(runs: Sequence[Provenance]) -> list[str]:
    """One line for each day, machine and commit that the results came from."""

    def line(run: Provenance) -> str:
        commit = run.commit and f", at commit {run.commit[:12]}" + " with uncommitted changes" * run.dirty
        machine = ", ".join(filter(None, [run.system, run.processor, plural(run.cores, "core")]))
        return f"run on {run.date[:10]}{commit} ({machine}; Python {run.python}, compile-suite {run.version})"

    return sorted({*map(line, runs)})
