"""Finds the values of variables and arguments in a text, such as an error's, and puts their names in their place."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Secrets = dict[str, str]  # each value, and what is written for it

MASK = r"<\$\w+>|<argument \d+>|<values>"

_SECRET_NAME = re.compile(r"(key|token|secret|passw(or)?d|credentials?|(?<![a-z])(pass|auth))(?![a-z])", re.IGNORECASE)
# Any message may have these words of its own accord.
_COMMON = re.compile(r"[A-Za-z]{,10}|[\d.,e+-]{,10}|(torch\.)?(b?float|u?int|complex)\d+|[a-z]+:\d")
_PASSWORD_IN_URL = re.compile(r"(?<=:)[^/:@\s]{4,}(?=@)")
_FIELD = re.compile(r"""\b(\w+)["']?\s*[:=]\s*("[^"]*|'[^']*|[^\s,;&}]*)""")  # of JSON or a connection string
_WORD = re.compile(r"[\w+/~.-]{8,}")
_DISTINCT = 6  # characters; a shorter value may be part of any word
_TELLING = 16  # characters of a long value, which a message may have cut short

_earlier: Secrets = {}


def known_secrets(arguments: Sequence[str] = ()) -> Secrets:
    """Those of this process's variables, now and while they were watched, and those that it was told of."""
    return _earlier | secrets_in(os.environ, arguments)


def remember(secrets: Secrets) -> None:
    _earlier.update(secrets)


@contextlib.contextmanager
def watching_variables() -> Iterator[None]:
    """A program may set a variable for one test, or take it out again as soon as it has read it."""
    real = os.putenv

    def putenv(name: Any, value: Any, /) -> None:
        real(name, value)
        remember(secrets_in({os.fsdecode(name): os.fsdecode(value)}))

    remember(secrets_in(os.environ))
    os.putenv = putenv
    try:
        yield
    finally:
        os.putenv = real


def secrets_in(variables: Mapping[str, str], arguments: Sequence[str] = ()) -> Secrets:
    named = [(name, value, f"<${name}>") for name, value in variables.items() if not _names_code(name, value)]
    for number, (before, argument) in enumerate(zip(["", *arguments], arguments, strict=False), 1):
        name, equals, value = argument.partition("=")
        if equals:
            named.append((name, value, f"<argument {number}>"))
        if not argument.startswith("--"):
            named.append((before if before.startswith("-") else "", argument, f"<argument {number}>"))
        if re.match(r"-[A-Za-z]", argument):
            named.append(("", argument[2:], f"<argument {number}>"))
    return {part: label for name, value, label in named if is_secret(name, value) for part in _quotable(value)}


@functools.lru_cache(maxsize=1024)
def _quotable(value: str) -> list[str]:
    """The value, and the parts that a program may take from it: a password, a secret field, or what is like a token."""
    fields = [(name, part.lstrip("\"'")) for name, part in _FIELD.findall(value) if is_named_as_secret(name)]
    words = [("", word) for word in _WORD.findall(value) if re.search(r"\d", word) and not word.startswith("/")]
    parts = [part for name, part in (*fields, *words) if is_secret(name, part)]
    return [value, repr(value)[1:-1], *_PASSWORD_IN_URL.findall(value), *parts]


def is_secret(name: str, value: str) -> bool:
    if is_named_as_secret(name):
        return len(value) >= 4 and value.lower() not in ("true", "false", "none")
    return len(value) >= _DISTINCT and not _COMMON.fullmatch(value)


def is_named_as_secret(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


def occurring(secrets: Secrets, text: str) -> Secrets:
    """Also where the text has been escaped once more."""
    return {value: label for value, label in secrets.items() if _plain_beginning(value) in text}


def masked(text: str, secrets: Secrets) -> str:
    for value, label in sorted(occurring(secrets, text).items(), key=lambda secret: -len(secret[0])):
        text = label.join(_pattern(value).split(text))
    return text


@functools.lru_cache(maxsize=1024)
def _plain_beginning(value: str) -> str:
    return re.split(r"[\\'\"\s]", value[:_TELLING])[0]


@functools.lru_cache(maxsize=256)
def _pattern(value: str) -> re.Pattern[str]:
    if len(value) > _TELLING:
        return re.compile(rf"{re.escape(value)}|{re.escape(value[:_TELLING])}[^\s'\"]*")
    return re.compile(re.escape(value) if len(value) >= _DISTINCT else rf"(?<![^\W_]){re.escape(value)}(?![^\W_])")


def _names_code(name: str, value: str) -> bool:
    """Tracebacks run through the folders that variables name, and a rerun command names its test."""
    names_folders = value.startswith(os.sep) and any(map(os.path.isdir, value.split(os.pathsep)))
    return names_folders or name == "PYTEST_CURRENT_TEST"
