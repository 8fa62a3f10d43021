"""The subcommands that start from results files: ``report``, ``diff``, ``accept`` and ``xfail``."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from compile_suite.files.output import FileKind, check_output, head_of, write_output
from compile_suite.files.places import baselines_folder
from compile_suite.files.results import Results, read_results
from compile_suite.model import Refusal, Result
from compile_suite.reporting.cost_changes import UNLIKE, other_machine
from compile_suite.reporting.diff import WORSE, blind_spots, changes, render_diff
from compile_suite.reporting.facts import origins
from compile_suite.reporting.html import render_html
from compile_suite.reporting.markdown import render_markdown
from compile_suite.reporting.merge import Merged, merge
from compile_suite.reporting.support import CSV_HEADER, support_csv, support_tables
from compile_suite.reporting.terminal import red_cells, summary
from compile_suite.reporting.text import plural, printable


def _report_kind(name: str, suffixes: tuple[str, ...], mark: bytes) -> FileKind:
    """A report of ours, or a placeholder of one short line. Any other page or Markdown file is somebody's work."""

    def recognises(path: Path) -> bool:
        is_placeholder = path.resolve().suffix in suffixes and re.fullmatch(rb"(?!#).{,80}\s*", head_of(path))
        return bool(is_placeholder or re.match(mark, head_of(path)))

    return FileKind(f"{name} that compile-suite wrote", recognises)


PAGE = _report_kind("a page", (".html", ".htm"), rb"(?s)<!doctype html>.{,500}<title>compile-suite results</title>")
_SUMMARY = _report_kind("a summary", (".md", ".markdown"), rb"## compile-suite: ")
_TABLE = _report_kind("a support table", (), ",".join(CSV_HEADER).encode())


def read_cells(*paths: Path, read: Callable[[Path], Results] = read_results) -> Merged:
    merged = merge(paths, read)
    if not merged.cells:
        raise Refusal(f"there is no cell in {', '.join(map(str, paths))}")
    return merged


def warn(gaps: list[str]) -> None:
    for gap in gaps:
        print(printable(f"warning: {gap}"))


def report_command(arguments: argparse.Namespace) -> int:
    asked = (
        (arguments.html, PAGE, render_html),
        (arguments.markdown, _SUMMARY, render_markdown),
        (arguments.csv, _TABLE, support_csv),
    )
    outputs = [(path, kind, render) for path, kind, render in asked if path]
    for path, kind, _ in outputs:
        check_output(path, kind, arguments.results)
    if len(outputs) > len({path.resolve() for path, _, _ in outputs}):
        raise Refusal("two of --html, --markdown and --csv name the same file")
    merged = read_cells(*arguments.results)
    if arguments.csv and not support_tables(merged.cells):
        raise Refusal("--csv writes the support table, which needs results of the tiers ops, ops-full or modules")
    print(summary(merged.cells, core=merged.core), end="\n\n")
    for line in origins(merged.provenance):
        print(printable(line))
    warn(merged.gaps)
    for path, kind, render in outputs:
        write_output(path, render(merged), kind)
        print(f"wrote {path.absolute()}")
    return 0 if merged.green else 1


def diff_files(old_file: Path, new_file: Path) -> int:
    old, new = read_cells(old_file), read_cells(new_file)
    found = changes(old.cells, new.cells, other_machine(old.runs[0].provenance, new.runs[0].provenance))
    blind = blind_spots(*old.runs, *new.runs)
    for side, merged in (("old", old), ("new", new)):
        for line in origins(merged.provenance):
            print(printable(f"{side}: {line}"))
    print(render_diff(old.cells, new.cells, found, blind))
    if not blind:
        warn(list(dict.fromkeys(old.gaps + new.gaps)))  # one shard on both sides is a fair diff of that shard
    return 1 if blind or any(change.category in (*WORSE, UNLIKE) for change in found) else 0


def diff_command(arguments: argparse.Namespace) -> int:
    return diff_files(arguments.old, arguments.new)


def _with_expectations(merged: Merged) -> list[Result]:
    from compile_suite.sources import source_of

    cells = [cell for cell in merged.cells if source_of(cell).policy.has_baselines]
    if not cells:
        raise Refusal("these results come from 'check', 'bench' or 'script', which have no baselines")
    return cells


def xfail_command(arguments: argparse.Namespace) -> int:
    from compile_suite.expectations.unreviewed import update_unreviewed

    merged = read_cells(*arguments.results)
    cells = _with_expectations(merged)
    change = update_unreviewed(baselines_folder(arguments.baselines), cells, adds=not arguments.prune)
    for failure in change.left:
        print(printable(f"not listed: {failure.scenario} [{failure.column}]: {failure.outcome}: {failure.message}"))
    counts = f"{change.added} added, {change.removed} removed"
    print(printable(f"{change.file} lists {plural(change.listed, 'unreviewed failure')}: {counts}"))
    warn(merged.gaps)
    return 1 if change.left or merged.stopped else 0


def accept_command(arguments: argparse.Namespace) -> int:
    from compile_suite.expectations.judge import Judge
    from compile_suite.sources import source_of

    cells = _with_expectations(merged := read_cells(*arguments.results))
    judge = Judge(baselines_folder(arguments.baselines), accepting=True)
    for cell in cells:
        judge.judge(cell, source_of(cell).policy)
    changed = judge.write_baselines()
    print(
        printable("\n".join([*red_cells(cells), f"{plural(len(changed), 'file')} changed in {judge.baselines.folder}"]))
    )
    if red := sum(not cell.ok for cell in cells):
        print(f"{plural(red, 'red cell')} not accepted: a baseline never excuses a failure")
    warn(merged.gaps)
    return 1 if red or merged.stopped else 0
