"""The JSON form of results. A results file is input: everything in it is checked."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_suite.files.records import read_record
from compile_suite.files.text import read_text, write_atomically
from compile_suite.files.upgrade import upgrade
from compile_suite.model.errors import Refusal
from compile_suite.model.result import Result
from compile_suite.modes.ordering import in_order

FORMAT = 1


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
class Results:
    cells: list[Result] = field(default_factory=list)
    complete: bool = True
    shard: Shard | None = None
    core_operators: dict[str, dict[str, str]] = field(default_factory=dict)  # as ``Core`` in reporting/coverage.py
    replay: dict[str, Any] = field(default_factory=dict)  # the calls that became no cell


def result_to_json(result: Result) -> str:
    return json.dumps(result, default=vars)


def result_from_json(text: str) -> Result:
    return read_record(Result, json.loads(text))


def write_results(path: Path, results: Results) -> None:
    header = {"format": FORMAT, **{name: value for name, value in vars(results).items() if name != "cells"}}
    cells = ",\n".join(map(result_to_json, in_order(results.cells)))
    write_atomically(path, f'{json.dumps(header, default=vars)[:-1]}, "cells": [\n{cells}\n]}}\n')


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
