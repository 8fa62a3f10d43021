"""The names in torch's ``op_db`` and ``module_db``, for a process that has no torch."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from compile_suite.databases.reading import read_elsewhere


class Described(NamedTuple):
    dtypes: list[str]  # those of the CPU, so that every worker collects the same cells
    has_errors: bool = False


@functools.cache
def operator_index() -> dict[str, Described]:
    return {name: Described(*it) for name, it in read_elsewhere(_operators, "common_methods_invocations").items()}


@functools.cache
def module_index() -> dict[str, Described]:
    return {name: Described(*it) for name, it in read_elsewhere(_modules, "common_modules").items()}


def _dtypes(entry: Any) -> list[str]:
    return sorted(str(dtype).removeprefix("torch.") for dtype in entry.supported_dtypes("cpu"))


def _operators() -> dict[str, tuple[list[str], bool]]:
    from torch.testing._internal.common_methods_invocations import op_db

    return {entry.full_name: (_dtypes(entry), entry.error_inputs_func is not None) for entry in op_db}


def _modules() -> dict[str, tuple[list[str]]]:
    from torch.testing._internal.common_modules import module_db

    return {entry.name: (sorted({*_dtypes(entry), "bfloat16", "float16"}),) for entry in module_db}
