"""Finds a program's data where a message quotes it: a printed tensor, a list of numbers, or a text."""

from __future__ import annotations

import re

_MASK = "<values>"
_TENSOR = re.compile(r"\b(tensor|array)\(\[[^)=]*(\]|$)")
_LIST = re.compile(r"\[(?:[][\s\d.,+-]|nan|inf|(?<=[\d.])[ej])*")  # also one that was cut short
_MOST_DIMENSIONS = 8  # a longer list of integers is no shape
_GUARDED_TEXT = re.compile(r"""(?<=[=!]= )[\[({]*b?['"].*""")
_COMPARED_TEXT = re.compile(r"""(?<!\S)eager (?!'[A-Za-z]{,10}', \S+ '[A-Za-z]{,10}')b?['"].*""")


def without_data(text: str) -> str:
    text = _TENSOR.sub(rf"\1({_MASK}", text)
    return _LIST.sub(_without_numbers, _COMPARED_TEXT.sub(f"the texts differ: {_MASK}", text))


def without_guarded_text(reason: str) -> str:
    """Of a recompile."""
    return _GUARDED_TEXT.sub(_MASK, reason)


def _without_numbers(found: re.Match[str]) -> str:
    inside, bracket, after = found[0].rpartition("]")
    numbers = re.findall(r"[^][\s,]*\d[^][\s,]*", inside if bracket else after)
    is_data = len(numbers) > _MOST_DIMENSIONS or (len(numbers) > 1 and any("." in number for number in numbers))
    return _MASK + after * bool(bracket) if is_data else found[0]
