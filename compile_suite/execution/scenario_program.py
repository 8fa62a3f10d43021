"""A scenario as a program: import its file, and call it with fresh copies of its parameters."""

from __future__ import annotations

import inspect
import pickle
import sys
from typing import TYPE_CHECKING, Any

from compile_suite.execution.importing import import_file, refusing

if TYPE_CHECKING:
    from compile_suite.execution.run import Run


def load(path: tuple[str, ...], modules: tuple[tuple[str, str], ...]) -> None:
    """``modules`` holds the name and file of each conftest that applies, and then of the scenario's module."""
    sys.path[:] = path
    for name, file in modules:
        with refusing(f"importing {file} outside pytest"):
            import_file(name, file, rewrite_asserts=True)


def body(run: Run, module: str, names: tuple[str, ...], arguments: bytes) -> Any:
    function: Any = sys.modules[module]
    for name in names:
        function = getattr(function, name)
        function = function() if inspect.isclass(function) else function
    return function(run=run, **pickle.loads(arguments))
