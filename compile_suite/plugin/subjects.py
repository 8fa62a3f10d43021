"""The rows of the conformance tiers, and the choice among them by operator and dtype."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from compile_suite.databases.operators import module_index, operator_index
from compile_suite.model import Refusal, patterns
from compile_suite.model.errors import unknown
from compile_suite.model.samples import DRAWS, ERRORS, MODULES, NETWORKS, OPS_FULL, Subject
from compile_suite.scenarios import networks, operators

_FLOATS = ("bfloat16", "float16", "float32", "float64")
_USUAL = ("float32", "int64", "complex64")  # an operator's one cell in ``ops`` has the first of these that it takes


def subjects(family: str, every_dtype: bool) -> Iterator[Subject]:
    if family == NETWORKS:
        yield from (Subject(family, name, "float32", written=calls) for name, calls in networks.CALLS.items())
        return
    every_dtype |= family == OPS_FULL
    for name, (dtypes, has_errors) in (module_index() if family == MODULES else operator_index()).items():
        usual = next((it for it in (*_USUAL, *dtypes) if it in dtypes), _USUAL[0])
        yield from (Subject(family, name, dtype) for dtype in (every_dtype and dtypes) or [usual])
        if has_errors and family == OPS_FULL:
            yield Subject(family, name, "float32", ERRORS)
    for name, calls in operators.CALLS.items() if family != MODULES else ():
        yield from (Subject(family, name, dtype, written=calls) for dtype in (_FLOATS if every_dtype else _USUAL[:1]))
    for name, calls in operators.DRAWS.items() if family == OPS_FULL else ():
        yield from (Subject(family, name, dtype, DRAWS, calls) for dtype in _FLOATS)


def narrowed(rows: Sequence[Subject], names: Sequence[str], dtypes: Sequence[str]) -> list[Subject]:
    """Raises ``Refusal`` for a name or a dtype that no row has. What was named gets a row in each chosen dtype."""
    known = sorted({row.name for row in rows})
    for pattern in names:
        if not any(_names(pattern, name) for name in known):
            raise Refusal(unknown("operator or module", pattern, known))
    rows = [row for row in rows if not names or any(_names(pattern, row.name) for pattern in names)]
    for dtype in dtypes:
        if dtype not in (taken := sorted({row.dtype for row in rows})):
            raise Refusal(f"none of the chosen operators and modules takes {dtype!r}; they take {', '.join(taken)}")
    taken_rows = {(row.family, row.name, row.dtype) for row in rows}
    named = dict.fromkeys((row.family, row.name, dtype) for row in rows if names for dtype in dtypes)
    others = [Subject(*row, is_taken=False) for row in named if row not in taken_rows]
    return [row for row in rows if not dtypes or row.dtype in dtypes] + others


def _names(pattern: str, name: str) -> bool:
    """``div`` also stands for ``div.trunc_rounding``, and ``gelu`` for ``nn.functional.gelu``."""
    return any(patterns.covers(pattern, name.removeprefix(prefix)) for prefix in ("", "nn.", "nn.functional."))
