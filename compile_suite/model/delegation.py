"""What it means for a backend to hand work back. docs/reference/conformance.md has the rules."""

from __future__ import annotations

import inspect
from collections.abc import Iterable

from compile_suite.model.result import Evidence

EAGER, INDUCTOR, ELSEWHERE = "eager", "Inductor", "what it declared"

# Any backend needs these to take tensors in and to give them out, so alone they show nothing.
_CONVERSIONS = frozenset(
    "_local_scalar_dense _reshape_alias _to_copy _unsafe_view alias as_strided clone contiguous copy copy_ detach "  # noqa: SIM905
    "detach_ empty empty_like empty_strided expand item lift_fresh lift_fresh_copy new_empty permute reshape "
    "resolve_conj resolve_neg result_type select set_ slice squeeze t to transpose unsqueeze view".split()
)

DECLARED: list[set[str]] = []  # it holds one while a backend is under test


def delegated(*operators: object) -> None:
    """For a backend to say that it leaves these operators to something else, where compile-suite cannot see that.

    Call it while a graph is compiled or run, with ATen overloads or names. Outside a check it does nothing.
    """
    targets = [getattr(it, "target", it) for it in operators]
    if not targets or not all(isinstance(it, str) or callable(it) for it in targets):
        raise TypeError("delegated() takes one operator an argument, such as torch.ops.aten.sin.default or 'sin'")
    for collected in DECLARED:
        collected.update(it.__name__ if inspect.isroutine(it) else str(it) for it in targets)


def _bare(operator: str) -> str:
    """``sin`` for ``aten::sin`` and for ``aten.sin.default``."""
    return operator.removeprefix("aten::").removeprefix("aten.").partition(".")[0]


def computing(operators: Iterable[str]) -> set[str]:
    return {name for name in operators if _bare(name) not in _CONVERSIONS}


def among(operators: Iterable[str], others: Iterable[str]) -> set[str]:
    """Whatever their overload or spelling."""
    names = {*map(_bare, others)}
    return {name for name in operators if _bare(name) in names}


def note_delegation(evidence: Evidence, receiver: str, operators: Iterable[str]) -> None:
    evidence.delegated_to = sorted({*evidence.delegated_to, receiver})
    evidence.delegated_ops = sorted({*evidence.delegated_ops, *operators})
