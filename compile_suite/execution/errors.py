"""What is kept of an error that a program or the compiler raises."""

from __future__ import annotations

import os
import re
import traceback

from compile_suite.comparison.trace import Raised
from compile_suite.files.places import is_harness
from compile_suite.model.limit import limit_behind
from compile_suite.standalone.compiler import is_compiler_failure

_GENERATED = re.compile(r"\S*/compile-suite-\w+/\d+/inductor/\w+/\w+")
_COMPILER_ADVICE = re.compile(
    r"\n\s*(Set TORCHDYNAMO_VERBOSE|from user code:|While executing|Hint:|The error above occurred|Caused by:).*",
    re.DOTALL,
)


def describe(error: BaseException) -> Raised:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_harness(frame.filename)]
    text = traceback.TracebackException.from_exception(error)
    text.stack = traceback.StackSummary.from_list(frames)
    lines = [line.strip() for line in _COMPILER_ADVICE.sub("", str(error)).splitlines() if line.strip()]
    message = f"the program calls sys.exit({error.code!r})" if isinstance(error, SystemExit) else " ".join(lines[:6])
    types = [f"{base.__module__}.{base.__qualname__}" for base in type(error).__mro__]
    message = _GENERATED.sub("<generated>", message)[:800]
    by_compiler = is_compiler_failure(error)
    site = _site(error) if by_compiler else ""
    return Raised(types, message, "".join(text.format()), by_compiler, limit_behind(error), site)


def _site(error: BaseException) -> str:
    """Torch wraps all failures of a backend in one class, so the place of the first error tells them apart."""
    while inner := getattr(error, "inner_exception", None):
        error = inner
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return "".join(f"{os.path.basename(frame.filename)}:{frame.name}" for frame in frames)
