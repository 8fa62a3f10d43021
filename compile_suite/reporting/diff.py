"""What changed between two runs. Outcomes are compared, not verdicts, so an xfail hides nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from compile_suite.files.results import Results
from compile_suite.model import Difference, Outcome, Refusal, Result
from compile_suite.model.variation import variation_order
from compile_suite.modes import mode_named, mode_order
from compile_suite.reporting.cost_changes import AS_EAGER, COSTS_LESS, COSTS_MORE, UNLIKE, cost_changes
from compile_suite.reporting.text import delegation, plural, printable

WORSE = ("newly broken", "compiles less", "missing", COSTS_MORE)
CATEGORIES = (*WORSE, UNLIKE, "fails differently", "fixed", "compiles more", COSTS_LESS, AS_EAGER, "added")

_Key = tuple[str, str, tuple[int, str], tuple[int, str]]


@dataclass(frozen=True)
class Change:
    category: str
    scenario: str
    mode: str
    detail: str


def _indexed(cells: Sequence[Result], name: str, by_device: bool, by_mode: bool) -> dict[_Key, Result]:
    indexed: dict[_Key, Result] = {}
    for cell in cells:
        mode = cell.mode if by_mode or not mode_named(cell.mode).compiles else "backend"
        key = (cell.scenario, cell.device if by_device else "", variation_order(cell.variation), mode_order(mode))
        if (other := indexed.setdefault(key, cell)).torch != cell.torch:
            raise Refusal(f"{name} holds both torch {other.torch} and {cell.torch}; diff needs one release a side")
    return indexed


def changes(old: Sequence[Result], new: Sequence[Result], other_machine: str = "") -> list[Change]:
    """Where each side has one device, or one backend, those are paired even if their names differ."""
    devices = [{cell.device for cell in side} for side in (old, new)]
    backends = [{cell.mode for cell in side if mode_named(cell.mode).compiles} for side in (old, new)]
    by_device = any(len(side) != 1 for side in devices)
    by_mode = any(len(side) != 1 for side in backends)
    before, after = _indexed(old, "OLD", by_device, by_mode), _indexed(new, "NEW", by_device, by_mode)
    found = []
    for key in sorted({*before, *after}):
        was, now, cell = before.get(key), after.get(key), after.get(key) or before[key]
        scenario = cell.scenario + (f" on {cell.device}" if by_device else "")
        are_right = was and now and was.outcome.agrees and now.outcome.agrees
        costs = cost_changes(was.cost, now.cost, other_machine) if was and now and are_right else ()
        for category, detail in filter(None, [_change(was, now), *costs]):
            found.append(Change(category, scenario, cell.column, detail))
    return found


def _more_failing_samples(old: Result, new: Result) -> list[Result]:
    """Where OLD left samples out, only another way of failing is news."""
    names, signatures = {it.sample_name for it in old.failures}, {it.signature for it in old.failures}
    more = [it for it in new.failures if it.sample_name not in names]
    return [it for it in more if not (old.samples_left and it.signature in signatures)]


def _further_differences(old: Result, new: Result) -> list[Difference]:
    """Those of a kind that a failure did not have, where it still has all that it had."""
    before = {it.sample_name: {*it.kinds} for it in old.parts if it.kinds}
    grown = [it for it in new.parts if it.sample_name in before and before[it.sample_name] < {*it.kinds}]
    return [found for it in grown for found in it.faults if found.kind not in before[it.sample_name]]


def _change(old: Result | None, new: Result | None) -> tuple[str, str] | None:
    was_run = old is not None and old.outcome is not Outcome.SKIP
    if new is None or new.outcome is Outcome.SKIP:
        return ("missing", f"skipped: {new.message}" if new else "no longer run") if was_run else None
    if old is None:
        return "added", f"{new.outcome}" + (f": {new.message}" if new.message else "")
    step = f"{old.outcome} -> {new.outcome}"
    if not new.outcome.agrees:
        if old.outcome.agrees or not was_run or (old.outcome is Outcome.INVALID and new.outcome.fails):
            return "newly broken", f"{step}: {new.message}"
        if old.outcome.fails and not new.outcome.fails:
            return "missing", f"{step}: {new.message}"  # nothing was compared, so the failure may have grown
        if old.limits and new.outcome.fails and not new.limits:
            return "newly broken", f"{step}: {new.message}"
        if more := _more_failing_samples(old, new):
            return "newly broken", f"{step}: {more[0].message}"
        if further := _further_differences(old, new):
            return "newly broken", f"{step}: also {further[0]}"
        moved = old.signature and new.signature and old.signature != new.signature
        return ("fails differently", f"{step}: {new.message}") if moved or old.outcome != new.outcome else None
    if not old.outcome.agrees:
        return "fixed" if was_run else "added", step
    if old.outcome != new.outcome and new.outcome is Outcome.FALLBACK:
        return "compiles less", f"{step}: {new.message}"
    # No gain pays for a loss. But where nothing was compiled, any graph is a gain, whatever breaks come with it.
    if (old.graphs or not new.graphs) and (losses := _losses(old, new)):
        return "compiles less", "; ".join(losses)
    gains = [step] if old.outcome != new.outcome else _gains(old, new)
    return ("compiles more", "; ".join(gains)) if gains else None


def _losses(old: Result, new: Result) -> list[str]:
    escaped = sorted({*new.escaped_ops, *new.missed_ops} - {*old.escaped_ops, *old.missed_ops})
    found = [
        (old.graphs and not new.graphs, f"graphs: {old.graphs} -> 0"),
        (new.recompile_limit_hit and not old.recompile_limit_hit, "now reaches the recompile limit"),
        (len(new.breaks) > len(old.breaks), f"graph breaks: {len(old.breaks)} -> {len(new.breaks)}"),
        (new.delegated_to and not old.delegated_to, f"now delegated {delegation(new)}"),
        (escaped, f"now outside any graph: {', '.join(escaped)}"),
    ]
    return [text for holds, text in found if holds]


def _gains(old: Result, new: Result) -> list[str]:
    captured = sorted({*old.escaped_ops} - {*new.escaped_ops})
    found = [
        (new.graphs and not old.graphs, f"graphs: 0 -> {new.graphs}"),
        (len(new.breaks) < len(old.breaks), f"graph breaks: {len(old.breaks)} -> {len(new.breaks)}"),
        (old.delegated_to and not new.delegated_to, "no longer delegated"),
        (captured, f"now inside a graph: {', '.join(captured)}"),
    ]
    return [text for holds, text in found if holds]


def blind_spots(old: Results, new: Results) -> list[str]:
    """Why a regression could be absent from the changes."""
    sides = {"OLD": old, "NEW": new}
    found = [f"{name} is incomplete: its run stopped early" for name, side in sides.items() if not side.complete]
    old_part, new_part = ((side.shard.index, side.shard.count) if side.shard else (1, 1) for side in (old, new))
    if old_part not in ((1, 1), new_part):  # what NEW lacks shows as missing, but what OLD lacks only as added
        found.append(f"OLD is only shard {old_part[0]}/{old_part[1]}, and NEW is not that shard")
    for name, side in sides.items():
        if not any(cell.outcome.agrees or cell.outcome.fails for cell in side.cells):
            found.append(f"{name} checked nothing: each of its cells is skipped or invalid")
    return found


def render_diff(old: Sequence[Result], new: Sequence[Result], found: list[Change], blind: Sequence[str] = ()) -> str:
    def side(cells: Sequence[Result]) -> str:
        return ", ".join(sorted({f"torch {cell.torch} on {cell.device}" for cell in cells}))

    lines = [f"{side(old)} -> {side(new)}"]
    for category in CATEGORIES:
        modes: dict[tuple[str, str], list[str]] = defaultdict(list)
        for change in found:
            if change.category == category:
                modes[change.scenario, change.detail[:200]].append(change.mode)
        if modes:
            lines += ["", f"{category}: {plural(sum(map(len, modes.values())), 'cell')}"]
        for (scenario, detail), names in modes.items():
            lines += [f"  {scenario} ({', '.join(names)})", f"      {detail}"]
    worse = len({(change.scenario, change.mode) for change in found if change.category in WORSE})
    if blind:
        lines += ["", *(f"warning: {why}" for why in blind)]
    is_open = blind or any(change.category == UNLIKE for change in found)
    quiet = "these runs cannot show whether anything got worse" if is_open else "nothing got worse"
    lines += ["", f"{plural(worse, 'cell')} got worse" if worse else quiet]
    return printable("\n".join(lines))
