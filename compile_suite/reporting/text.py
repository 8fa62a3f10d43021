"""Wording that the reports share, and the escaping that keeps foreign text inert."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from compile_suite.model import Outcome, Result
from compile_suite.modes.ordering import column_order

STATUSES = ("pass", "delegated", "fallback", "xfail", "skip", "red")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters spelled out, so that text cannot steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def markdown(text: str) -> str:
    line = " ".join(printable(text).split())
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]|~$@#!])", r"\\\1", line)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def status(result: Result) -> str:
    if not result.ok:
        return "red"
    if result.outcome.agrees and not result.xfail:
        return "delegated" if result.is_delegated else str(result.outcome)
    return "xfail" if result.xfail or result.outcome.fails else "skip"


def delegation(result: Result) -> str:
    names = ", ".join(name.replace("::", ".") for name in result.delegated_ops)
    return f"to {' and to '.join(result.delegated_to)}" + (names and f": {names}")


def totals(results: Iterable[Result]) -> str:
    counts = Counter(map(status, results))
    return ", ".join(f"{counts[name]} {name}" for name in STATUSES if counts[name])


def family_of(result: Result) -> str:
    return result.family or result.function.rpartition("/")[0] or "other"


def family_table(results: Sequence[Result]) -> list[list[str]]:
    """Families against modes, with a header and a total."""
    modes = list(dict.fromkeys(result.column for result in sorted(results, key=column_order)))
    several = len({result.environment for result in results}) > 1
    rows: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        rows[family_of(result) + (f" ({result.environment})" if several else "")].append(result)
    groups = [*sorted(rows.items()), *([("total", results)] if len(rows) > 1 else [])]
    body = [[name, *(totals(r for r in row if r.column == mode) or "-" for mode in modes)] for name, row in groups]
    return [["family", *modes], *body]


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["   ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def headline(result: Result) -> str:
    """One line on why a cell is as it is."""
    verdict = result.verdict.partition("\n")[0]
    if result.outcome is Outcome.PASS:
        return verdict
    return f"{result.outcome}: {result.message}" + (f" ({verdict})" if verdict else "")


def unrecorded(results: Iterable[Result]) -> list[str]:
    counts = Counter(result.environment for result in results if result.unrecorded)
    return [
        f"{environment} has no records for {plural(count, 'green cell')}, so drift cannot fail them; "
        "EXPECTTEST_ACCEPT=1 records them"
        for environment, count in sorted(counts.items())
    ]
