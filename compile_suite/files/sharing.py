"""What is left of a result in a file that is made to be shared. docs/explanation/safety.md has the rules."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from compile_suite.files.data import without_data, without_guarded_text
from compile_suite.files.secrets import Secrets, is_named_as_secret, known_secrets, masked, secrets_in
from compile_suite.model import Result

# The fields that may quote the program, and those that hold records which have such fields.
_QUOTING = {"message", "verdict", "traceback", "notes", "unchecked", "recompiles", "replaced_settings", "rerun"}
_QUOTING |= {"backend_options", "inherits", "reason", "detail", "path", "way_round"}
_NESTING = {"differences", "related", "breaks", "signature", "shrunk", "failures"}
_OUR_DATA = ("conformance", "hunt")  # the sources whose inputs are not the user's
_SCRIPT = "compile-suite script "


def shareable(results: Iterable[Result]) -> list[Result]:
    """Copies. A failure that cannot be run again from what is left of it has no origin."""
    of_this_process = known_secrets()
    return [_shareable(result, of_this_process) for result in results]


def secrets_of(result: Result, others: Secrets) -> Secrets:
    """Without those that are part of the cell's name, which is shared in any case."""
    options = [option.partition("=") for option in result.backend_options]
    secrets = others | result.secrets | secrets_in({name: it for name, _, it in options if is_named_as_secret(name)})
    name = " ".join([result.scenario, result.family, result.mode, result.torch])
    return {value: label for value, label in secrets.items() if value not in name}


def _shareable(result: Result, others: Secrets) -> Result:
    secrets, has_data = secrets_of(result, others), result.source not in _OUR_DATA
    shared = _with_text(result, lambda text: masked(without_data(text) if has_data else text, secrets))
    shared.secrets, shared.rerun = {}, _without_arguments(masked(result.rerun, secrets))
    shared.recompiles = [*map(without_guarded_text, shared.recompiles)]
    for whole, part in zip(result.parts, shared.parts, strict=True):
        is_cut = part.backend_options != whole.backend_options or part.signature != whole.signature
        if is_cut or part.origin.get("private"):
            part.origin = {}
        part.secrets = {}
    return shared


def _with_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_with_text(item, change) for item in value]
    if isinstance(value, dict):
        return {key: _with_text(item, change) for key, item in value.items()}
    fields = vars(value)
    names = (name for name in (*_QUOTING, *_NESTING) if fields.get(name))
    return dataclasses.replace(value, **{name: _with_text(fields[name], change) for name in names})


def _without_arguments(rerun: str) -> str:
    """Our options come first, each as one word. All that follows the script's name is the script's."""
    if not rerun.startswith(_SCRIPT):
        return rerun
    try:
        words = shlex.split(rerun.removeprefix(_SCRIPT))
    except ValueError:  # the file was edited
        return f"{_SCRIPT}..."
    kept = next((count for count, word in enumerate(words, 1) if not word.startswith("-")), len(words))
    return _SCRIPT + shlex.join(words[:kept]) + " ..." * (kept < len(words))
