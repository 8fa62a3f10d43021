"""Finds and runs the user's backend."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import torch._dynamo

from compile_suite.dynamo.adapter import Dynamo
from compile_suite.model import Refusal
from compile_suite.model.errors import unknown
from compile_suite.model.mode import Setup
from compile_suite.modes import MODES, OWN


class UsersBackend(Dynamo):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, _load_backend(setup.compiler.backend, setup.compiler.options))


def _load_backend(name: str, options: tuple[str, ...]) -> Callable[..., Any]:
    """By ``MODULE:FUNCTION``, or by a name that an import or an entry point has registered with torch."""
    if ":" not in name and name not in torch._dynamo.list_backends(exclude_tags=()):
        known = [*MODES, OWN.name, *torch._dynamo.list_backends(), "MODULE:FUNCTION"]
        raise Refusal(f"{unknown('mode', name, dict.fromkeys(known))} (--import MODULE can register a backend)")
    try:
        backend = pkgutil.resolve_name(name) if ":" in name else torch._dynamo.lookup_backend(name)
    except (Exception, SystemExit) as error:
        raise Refusal(f"cannot load the backend {name}: {type(error).__name__}: {error}") from None
    if not callable(backend):
        raise Refusal(f"the backend {name} is a {type(backend).__name__}, not a callable")
    if options:
        try:
            inspect.signature(backend).bind(None, None, options={})
        except TypeError:
            raise Refusal(f"the backend {name} has no parameter 'options', so it cannot take {options[0]}") from None
    return backend
