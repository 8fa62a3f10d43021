"""From a row of the matrix to its samples."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.funcname_cache import get_funcname
from torch.utils._pytree import tree_leaves

from compile_suite.conformance.candidate import Candidate
from compile_suite.conformance.modules import chosen_calls, described_modules
from compile_suite.conformance.operators import Operator
from compile_suite.conformance.trial import Trial, differentiated
from compile_suite.conformance.written import written_call
from compile_suite.eager.passive import always_draws
from compile_suite.model import Refusal
from compile_suite.model.samples import DRAWS, ERRORS, MODULES, OPS, Packed, Plan, Subject
from compile_suite.standalone.run import seed_everything
from compile_suite.standalone.samples import described_operators


def load_database(family: str) -> None:
    """Dynamo tokenises each file that it traces code of, which for the database takes longer than most cells do."""
    if family == MODULES:
        functions = [entry.module_cls.forward for entry in described_modules().values()]
    else:
        functions = [entry.op for entry in described_operators().values()]
    for file in {it.__code__.co_filename for it in (*functions, torch.nn.functional.relu) if inspect.isfunction(it)}:
        get_funcname(file, 1)


def plan(subject: Subject, varies: bool, gradients: bool = True) -> Plan:
    """Samples are made on the CPU from a fixed seed, so that every device and mode gets the same."""
    seed_everything()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = _plan(subject, getattr(torch, subject.dtype), varies, gradients)
    return replace(made, samples=[*_numbered(made.samples)])


def _plan(subject: Subject, dtype: torch.dtype, varies: bool, gradients: bool) -> Plan:
    if subject.aspect == DRAWS:
        laws = (text.partition("  # ") for text in subject.written)
        return Plan([replace(_pack(written_call(call, dtype)), support=support) for call, _, support in laws])
    if subject.aspect == ERRORS:
        return Plan([*map(_pack, Operator(subject.name, dtype, varies).refused())])
    if subject.written:
        return Plan([sample for text in subject.written for sample in _written(text, dtype, gradients)])
    if subject.family == MODULES:
        return Plan([_pack_tried(trial, gradients) for trial in chosen_calls(subject.name, dtype)])
    operator = Operator(subject.name, dtype, varies, gradients)
    trials = operator.chosen() if subject.family == OPS else operator.everything()
    settings = _settings({it for trial in trials for it in trial.operators})
    lost = [it for it in trials if not _can_be_stored(it.candidate)]
    return Plan(
        [_pack_tried(trial, gradients, settings) for trial in trials if trial not in lost],
        operator.options,
        [f"not checked: {it.candidate.name}, since its arguments cannot be stored" for it in lost],
    )


def _written(text: str, dtype: torch.dtype, gradients: bool) -> Iterator[Packed]:
    call, _, settings = text.partition("  # ")
    if trial := differentiated(written_call(call, dtype)):
        yield _pack_tried(trial, gradients, tuple(settings.split()))
    elif dtype == torch.float32:
        raise Refusal(f"eager refuses the catalog's call {call}")


def _settings(operators: set[Any]) -> tuple[str, ...]:
    sized_by_data = any(torch.Tag.dynamic_output_shape in it.tags and "aten.index" not in str(it) for it in operators)
    reads_a_number = operators == {torch.ops.aten._local_scalar_dense.default}
    return ("data-dependent",) if sized_by_data or reads_a_number else ()


def _pack(candidate: Candidate) -> Packed:
    return Packed(candidate.name, candidate.function, candidate.data())


def _can_be_stored(candidate: Candidate) -> bool:
    """Pickle cannot take the enumerations that torch defines in C++."""
    return not any(type(type(it)).__name__ == "pybind11_type" for it in tree_leaves((candidate.args, candidate.kwargs)))


def _pack_tried(trial: Trial, gradients: bool, settings: tuple[str, ...] = ()) -> Packed:
    call = trial.candidate if gradients else trial.candidate.mapped(torch.Tensor.detach)
    settings += ("undefined",) * call.undefined
    operators = tuple(sorted(str(it) for it in trial.forward_operators if it.namespace == "aten"))
    draws = any(map(always_draws, trial.forward_operators))
    return replace(_pack(call), settings=settings, operators=operators, contiguous=call.is_contiguous, draws=draws)


def _numbered(samples: Iterable[Packed]) -> Iterator[Packed]:
    """Samples that differ only in their values would share a name."""
    seen: Counter[str] = Counter()
    for sample in samples:
        seen[sample.name] += 1
        yield sample if seen[sample.name] == 1 else replace(sample, name=f"{sample.name} #{seen[sample.name]}")
