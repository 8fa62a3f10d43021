"""The samples of an operator in torch's ``op_db``."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from compile_suite.conformance import derived, schema
from compile_suite.conformance.candidate import Candidate, as_leaf
from compile_suite.conformance.choice import (
    DECISIVE,
    Features,
    by_promise,
    covering,
    given_features,
    option_feature,
    richness,
    substance,
    tried_features,
)
from compile_suite.conformance.options import Witnesses
from compile_suite.conformance.trial import Trial, attempt, differentiated, undifferentiated
from compile_suite.standalone.samples import described_operators, function_of

_MOST_CHOSEN = 12
_MOST_TRIED = 32
_MOST_BASES = 6  # on which one new value of an option is tried
_UNDEFINED = re.compile(r"(new_)?empty\w*")
# C++ leaves the cast of an infinity to an integer undefined, and at NaN these polynomials read an unset variable.
_NO_SPECIAL_VALUES = re.compile(r"byte|char|short|int|long|special\.\w+_polynomial_\w+")
_FIRST_OF_EQUALS = re.compile(r"arg(max|min)|(max|min)\.reduction_with_dim|(arg)?sort")  # as torch documents
_OPERANDS = {"UnaryUfuncInfo": 1, "BinaryUfuncInfo": 2, "ReductionOpInfo": 1}


class Operator:
    """Without ``varies`` it makes no call with options that the database does not give."""

    def __init__(self, name: str, dtype: torch.dtype, varies: bool, gradients: bool = True) -> None:
        self._entry, self._dtype, self._varies = described_operators()[name], dtype, varies
        self._gradients = gradients  # whether an option may show in them alone
        self.options: dict[str, bool] = {}  # once samples are chosen: whether each changes the result of one
        self._head = self._entry.name.removeprefix("nn.functional.")
        self._function = self._source("op", f"torch.{self._entry.name}")
        self._signatures = schema.signatures_of(self._entry.name, self._entry.aten_name)

    def chosen(self) -> list[Trial]:
        given = self._given()
        return self._choose(given, self._variations(given))

    def everything(self) -> list[Trial]:
        given = self._given()
        variations = self._variations(given)
        chosen = self._choose(given, variations)
        trials = [*filter(None, map(differentiated, given + variations))]
        names = {it.candidate.name for it in trials}
        trials += [it for it in chosen if it.candidate.name not in names]
        in_place = self._source("inplace_variant", f"torch.Tensor.{self._entry.name}_")
        for base in (it.candidate for it in chosen):
            trials += derived.in_place_forms(base, in_place) if self._entry.inplace_variant else ()
            trials += derived.out_form(base) if self._entry.supports_out else ()
        return trials

    def refused(self) -> list[Candidate]:
        """The calls that torch says must raise, and that do."""
        candidates = [self._candidate(it.sample_input) for it in self._entry.error_inputs("cpu")]
        return [it for it in candidates if not attempt(it)]

    def _source(self, attribute: str, public: str) -> str:
        with contextlib.suppress(AttributeError, SyntaxError):
            if function_of(public) is getattr(self._entry, attribute):
                return public
        return f"described({self._entry.full_name!r}).{attribute}"

    def _given(self) -> list[Candidate]:
        differentiable = self._entry.supports_autograd and (self._dtype.is_floating_point or self._dtype.is_complex)
        given = [*map(self._candidate, self._entry.sample_inputs("cpu", self._dtype, differentiable))]
        if differentiable:  # the database then withholds samples whose gradient is not the numerical one
            plain = [*map(self._candidate, self._entry.sample_inputs("cpu", self._dtype, False))]
            names = {it.name for it in given}
            given += [it for it in plain if it.name not in names] if len(plain) > len(given) else []
        return by_promise(given)

    def _candidate(self, sample: Any) -> Candidate:
        kwargs = {name: False if name == "requires_grad" else value for name, value in sample.kwargs.items()}
        call = Candidate(
            self._head, self._function, (sample.input, *sample.args), kwargs, sample.output_process_fn_grad
        )
        undefined = bool(_UNDEFINED.fullmatch(self._entry.name))
        call = call.mapped(lambda it: as_leaf(it, it.requires_grad), undefined=undefined)
        return schema.with_options(call, schema.bind(call, self._signatures))

    def _variations(self, given: Sequence[Candidate]) -> list[Candidate]:
        """For each untried value of an option, a call that eager accepts; if possible, one whose result it changes."""
        having = defaultdict(list)
        for candidate in given if self._varies else ():
            for parameter in (signature := schema.bind(candidate, self._signatures)):
                having[parameter.name].append((candidate, signature, parameter))
        variations = []
        for name, calls in having.items():
            bases = calls[:: max(1, len(calls) // (2 * _MOST_BASES))][:_MOST_BASES]
            # A value that was given only with a scalar or an empty tensor has not been tried.
            tried = [it for it, _, _ in calls if substance(it)] or [it for it, _, _ in calls]
            for value in schema.untried(calls[0][2], [it.options[name] for it in tried]):
                accepted = []
                for base, signature, _ in bases:
                    if after := _forward(varied := schema.changed(base, signature, name, value)):
                        accepted.append(varied)
                        if (before := _forward(base)) and not after.equals(before):
                            accepted = [varied]
                            break
                variations += accepted[:1]
        return variations

    def _choose(self, given: list[Candidate], variations: list[Candidate]) -> list[Trial]:
        listed = covering(given, given_features, _MOST_TRIED)
        others = [it for it in given if it not in listed and substance(it)]
        spare = others[:: max(1, len(others) // _MOST_TRIED)][: _MOST_TRIED - len(listed)]
        trials = [*filter(None, map(differentiated, by_promise(listed + spare) + variations))]
        features = {trial: tried_features(trial) | self._decisive(trial) for trial in trials}
        chosen = covering(trials, features.__getitem__, _MOST_CHOSEN)
        chosen += {it.candidate.name: it for it in self._derived(chosen, trials)}.values()
        for signature in self._signatures if self._varies else ():  # a backend has a kernel for each overload
            calls = [it for it in given + variations if schema.bind(it, self._signatures) is signature]
            own = [it for it in chosen if schema.bind(it.candidate, self._signatures) is signature]
            witnesses = Witnesses(calls, signature, self._special_values)
            witnesses.find(own, self._gradients)
            self.options |= {name: shown or self.options.get(name, False) for name, shown in witnesses.shown.items()}
            chosen += witnesses.added
        return chosen

    def _ignoring(self, candidate: Candidate) -> Iterator[tuple[str, Candidate]]:
        """For each of its options, the call that a backend makes if it ignores that one."""
        signature = schema.bind(candidate, self._signatures)
        for name, _, default, _ in signature if self._varies and substance(candidate) else ():
            value = candidate.options[name]
            if not schema.may_vary(name):
                continue
            if isinstance(value, bool):
                yield name, schema.changed(candidate, signature, name, not value)
            elif default is not schema.REQUIRED and value is not default and repr(value) != repr(default):
                yield name, schema.changed(candidate, signature, name, default)

    def _decisive(self, trial: Trial) -> Features:
        """The options that change its result, and those that change only its gradients."""
        features: Features = {}
        for name, without in self._ignoring(trial.candidate):
            if (other := _forward(without)) and not other.equals(trial):
                features["result", option_feature(trial.candidate, name)] = DECISIVE
            elif trial.differentiated and (other := attempt(without, True)) and not other.has_gradients_of(trial):
                features["gradients", option_feature(trial.candidate, name)] = DECISIVE
        return features

    def _special_values(self, base: Candidate) -> Iterator[Trial]:
        operands = _OPERANDS.get(type(self._entry).__name__)
        if len(base.tensors) == operands and not _NO_SPECIAL_VALUES.fullmatch(self._entry.name):
            yield from derived.special_values(base, operands)

    def _derived(self, chosen: list[Trial], trials: list[Trial]) -> Iterator[Trial]:
        for trial in sorted(chosen, key=lambda it: richness(it.candidate), reverse=True)[:3]:
            if layouts := [*derived.other_layouts(trial)]:
                yield from layouts
                break
        kind = type(self._entry).__name__
        plain = [it.candidate for it in trials if len(it.candidate.tensors) == _OPERANDS.get(kind)]
        along_rows = [it for it in plain if it.options.get("dim") == -1]
        for base in (along_rows or plain)[:1]:
            yield from self._special_values(base)
            yield from derived.with_a_number(base) if kind == "BinaryUfuncInfo" else ()
            yield from derived.longer(base) if kind == "ReductionOpInfo" else ()
        if plain and not _NO_SPECIAL_VALUES.fullmatch(self._entry.name):
            yield from derived.wide_integers(max(plain, key=_size))
        if _FIRST_OF_EQUALS.fullmatch(self._entry.full_name) and not self._dtype.is_complex:
            is_sort = "sort" in self._entry.name  # which owes an order of equals only if it is stable
            owing = [it.candidate for it in trials if it.candidate.options.get("stable") or not is_sort]
            yield from derived.ties(max(owing, key=_size)) if owing else ()


def _size(candidate: Candidate) -> int:
    return min(it.numel() for it in candidate.tensors)


def _forward(candidate: Candidate) -> Trial | None:
    return attempt(undifferentiated(candidate))
