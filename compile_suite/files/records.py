"""Turns JSON values into typed records, and checks every field on the way."""

from __future__ import annotations

import dataclasses
import enum
import functools
import typing
from collections.abc import Callable
from typing import Any, TypeVar

Record = TypeVar("Record")


def read_record(kind: type[Record], value: object) -> Record:
    """Raises ValueError, which names the field. A class's ``REQUIRED`` lists fields that a file must have."""
    return _reader(kind)(value)  # type: ignore[arg-type]


@functools.cache
def _reader(kind: Any) -> Callable[[Any], Any]:
    """A function that checks a JSON value against the type ``kind`` and converts it."""
    container, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind is Any:
        return lambda value: value
    if isinstance(kind, enum.EnumMeta):
        return kind
    if kind is float:
        return lambda value: _expect(value, float, int)
    if dataclasses.is_dataclass(kind):
        return _record_reader(kind)
    if container is list:
        return lambda value: _read_list(_reader(arguments[0]), value)  # late, since a record may hold its own kind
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
    required = getattr(kind, "REQUIRED", no_default)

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
