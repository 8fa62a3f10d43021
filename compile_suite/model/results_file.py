"""The JSON form of results. A results file is input: everything in it is checked."""

from __future__ import annotations

import dataclasses
import functools
import json
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from compile_suite.model.errors import Refusal
from compile_suite.model.files import read_text, write_atomically
from compile_suite.model.result import Outcome, Result

FORMAT = 1
_REQUIRED = ("scenario", "mode", "device", "torch", "outcome", "ok", "graphs", "escaped_ops")


@dataclass(kw_only=True)
class Shard:
    index: int
    count: int


@dataclass(kw_only=True)
class Results:
    cells: list[Result] = field(default_factory=list)
    complete: bool = True
    shard: Shard | None = None
    replay: dict[str, Any] = field(default_factory=dict)  # the calls that became no cell


def result_to_json(result: Result) -> str:
    return json.dumps(result, default=vars)


def result_from_json(text: str) -> Result:
    return _reader(Result)(json.loads(text))


def write_results(path: Path, results: Results) -> None:
    header = {"format": FORMAT, **{name: value for name, value in vars(results).items() if name != "cells"}}
    cells = ",\n".join(map(result_to_json, sorted(results.cells, key=lambda result: result.key)))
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
        return _reader(Results)(document)
    except ValueError as error:
        raise Refusal(f"{path} is not a valid results file: {error}") from None


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function that checks a JSON value against the type ``kind`` and converts it."""
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if kind is Outcome:
        return Outcome
    if kind is float:
        return lambda value: _expect(value, float, int)
    if dataclasses.is_dataclass(kind):
        return _record_reader(kind)
    if container is list:
        return functools.partial(_read_list, _reader(arguments[0]))
    if container is dict:
        return lambda value: {key: _reader(arguments[1])(item) for key, item in _expect(value, dict).items()}
    if type(None) in arguments:
        return lambda value: None if value is None else _reader(arguments[0])(value)
    return lambda value: _expect(value, kind)


def _expect(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise ValueError(f"expected {kinds[0].__name__}, found {type(value).__name__}")
    return value


def _read_list(read: Callable[[Any], Any], value: Any) -> list[Any]:
    items = []
    for number, item in enumerate(_expect(value, list), 1):
        try:
            items.append(read(item))
        except ValueError as error:
            raise ValueError(f"item {number}: {error}") from None
    return items


def _record_reader(kind: Any) -> Callable[[Any], Any]:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items()}
    no_default = [f.name for f in dataclasses.fields(kind) if f.default is f.default_factory is dataclasses.MISSING]
    required = _REQUIRED if kind is Result else no_default

    def read(value: Any) -> Any:
        if missing := [name for name in required if name not in _expect(value, dict)]:
            raise ValueError(f"{missing[0]!r} is missing")
        fields = {}
        for name, item in _expect(value, dict).items():
            try:
                if name in readers:  # later releases may add fields without a new format
                    fields[name] = readers[name](item)
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return kind(**fields)

    return read
