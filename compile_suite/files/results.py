"""The JSON form of results. A results file is input: everything in it is checked."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from compile_suite.files.output import FileKind, check_output, head_of, is_stream, write_output
from compile_suite.files.records import read_record
from compile_suite.files.sharing import shareable
from compile_suite.files.text import read_text
from compile_suite.files.upgrade import upgrade
from compile_suite.model.errors import Refusal
from compile_suite.model.result import Result
from compile_suite.modes.ordering import in_order

FORMAT = 1

_OUR_BEGINNING = re.compile(rb'\{"format": \d+, "complete": ')
_PRIVATE_BEGINNING = '{"holds": "private data of a program; do not publish it", '


@dataclass(kw_only=True)
class Column:
    """A mode on a device that a shard was asked to run, whether or not any of its cells fell to that shard."""

    mode: str  # with its variation, as in "aot+dynamic"
    device: str
    deal: str  # a digest of which scenario went to which shard; empty if no shard got one


@dataclass(kw_only=True)
class Shard:
    index: int
    count: int
    torch: str = ""  # for a shard that has no cell to say it
    columns: list[Column] = field(default_factory=list)


@dataclass(kw_only=True)
class Provenance:
    date: str  # in ISO 8601, when the run began
    system: str = ""
    processor: str = ""
    cores: int = 0
    python: str = ""
    version: str = ""  # of compile-suite
    commit: str = ""  # of the user's project
    dirty: bool = False


@dataclass(kw_only=True)
class Results:
    cells: list[Result] = field(default_factory=list)
    complete: bool = True
    provenance: Provenance | None = None  # of the run that wrote the file
    shard: Shard | None = None
    core_operators: dict[str, dict[str, str]] = field(default_factory=dict)  # as ``Core`` in reporting/coverage.py
    replay: dict[str, Any] = field(default_factory=dict)  # the calls that became no cell
    private_file: str = ""  # the name of the file beside this one that has the cells with a ``private_key`` whole


def result_to_json(result: Result) -> str:
    return json.dumps(result, default=vars)


def result_from_json(text: str) -> Result:
    return read_record(Result, json.loads(text))


def _holds_results(path: Path) -> bool:
    if _OUR_BEGINNING.match(head := head_of(path)):  # also one that was cut short
        return True
    try:
        return b"{" in head[:16] and bool(read_results(path))
    except Refusal:
        return False


_RESULTS = FileKind("a results file of compile-suite", _holds_results)
_PRIVATE = FileKind(
    "the private part of a results file", lambda path: head_of(path).startswith(_PRIVATE_BEGINNING.encode()), 0o600
)


def private_beside(path: Path) -> Path:
    """Its name does not end in .json, so that no pattern for results takes it along."""
    return path.with_name(f"{path.name}.private")


def check_results_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    check_output(path, _RESULTS, inputs)
    if os.path.exists(private_beside(path)):
        check_output(private_beside(path), _PRIVATE)


def remove_results(path: Path) -> None:
    """A link stays, so that the next results are written through it too."""
    check_results_output(path)
    if path.is_symlink():
        write_results(path, Results(complete=False))
    else:
        path.unlink(missing_ok=True)


def write_results(path: Path, results: Results) -> Path | None:
    """Nothing private goes into the file. Returns the one beside it that takes that, if there is any."""
    cells, private = in_order(results.cells), private_beside(path)
    shared, withheld = shareable(cells), []
    for cell, public in zip(cells, shared, strict=True):
        if any(whole.origin and not part.origin for whole, part in zip(cell.parts, public.parts, strict=True)):
            cell.private_key = cell.private_key or uuid.uuid4().hex
            for part in (public, *public.failures):
                part.private_key = cell.private_key
            withheld += [] if is_stream(path) else [cell]
    if withheld:
        write_output(private, _PRIVATE_BEGINNING + _as_text(Results(cells=withheld))[1:], _PRIVATE)
    write_output(path, _as_text(replace(results, cells=shared, private_file=private.name * bool(withheld))), _RESULTS)
    if not withheld and os.path.isfile(private) and _PRIVATE.recognises(private):  # of the results that these replace
        private.unlink()
    return private if withheld else None


def _as_text(results: Results) -> str:
    header = {"format": FORMAT, **{name: value for name, value in vars(results).items() if name != "cells"}}
    cells = ",\n".join(map(result_to_json, results.cells))
    return f'{json.dumps(header, default=vars)[:-1]}, "cells": [\n{cells}\n]}}\n'


def read_with_private(path: Path) -> Results:
    """Each cell whole, if the private file is there, under the name that it was given or renamed with the results."""
    results = read_results(path)
    files = {private_beside(path), path.parent / Path(results.private_file).name} if results.private_file else set()
    whole = {cell.private_key: cell for file in files if file.is_file() for cell in read_results(file).cells}
    return replace(results, cells=[whole.get(cell.private_key, cell) for cell in results.cells])


def read_results(path: Path) -> Results:
    try:
        document = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path} is truncated or is not JSON: {error}") from None
    if not (isinstance(document, dict) and type(document.get("format")) is int and "cells" in document):
        raise Refusal(f"{path} is not a compile-suite results file: it needs a 'format' number and 'cells'")
    if document["format"] != FORMAT:
        advice = "; it is newer, so upgrade compile-suite" if document["format"] > FORMAT else ""
        raise Refusal(f"{path} has format {document['format']}, and this release reads format {FORMAT}{advice}")
    try:
        results = read_record(Results, document)
    except ValueError as error:
        raise Refusal(f"{path} is not a valid results file: {error}") from None
    if (shard := results.shard) and not 1 <= shard.index <= shard.count:
        raise Refusal(f"{path} is not a valid results file: there is no shard {shard.index}/{shard.count}")
    for cell, stored in zip(results.cells, document["cells"], strict=True):
        upgrade(cell, stored.keys())
    return results
