"""For each option of an operator, a call whose eager result changes with that option alone.

That a sample sets an option proves little: ``count_include_pad`` does nothing beside ``divisor_override``, nor
``posinf`` on finite numbers. So each setting needs a witness, which is a call that gives another result or gradient
once the option is put back to its default. A flag needs one for each of its values, and a word one for each word.

The search goes from the cheap to the far-fetched: the chosen samples as they are, the setting on any sample, on other
numbers, and then with one or two of the other options changed as well.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from compile_suite.conformance import derived, schema
from compile_suite.conformance.candidate import Candidate
from compile_suite.conformance.choice import covering, given_features, substance
from compile_suite.conformance.trial import Trial, attempt, differentiated

_MOST_BASES = 8
_MOST_VALUES = 4  # of an option that is neither a flag nor a word
_MOST_CALLS = 60  # at each stage of the search for one witness


class Witnesses:
    def __init__(
        self,
        given: Sequence[Candidate],
        signatures: Sequence[schema.Signature],
        special_values: Callable[[Candidate], Iterable[Trial]],
    ) -> None:
        self.added: list[Trial] = []
        self.shown: dict[str, bool] = {}  # for each option, whether any setting of it has a witness
        self._signatures, self._special_values = signatures, special_values
        self._bases: dict[str, list[Candidate]] = defaultdict(list)
        self._values: dict[str, dict[str, Any]] = defaultdict(dict)
        for candidate in given:
            for parameter in schema.bind(candidate, signatures):
                self._bases[parameter.name].append(candidate)
                if not isinstance(value := candidate.options[parameter.name], torch.Tensor):
                    self._values[parameter.name].setdefault(repr(value), value)

    def find(self, chosen: Sequence[Trial], gradients: bool) -> None:
        for name, bases in self._bases.items():
            options = [it for it in bases if schema.is_option(self._parameter(it, name), it.options[name])]
            for values in self._settings(name) if options else ():
                is_shown = any(self._is_witness(it, name, values, gradients) for it in (*chosen, *self.added))
                calls = () if is_shown else map(differentiated, self._calls(name, values, options))
                if witness := next((it for it in calls if it and self._is_witness(it, name, values, gradients)), None):
                    self.added.append(witness)
                self.shown[name] = self.shown.get(name) or is_shown or bool(witness)

    def _parameter(self, candidate: Candidate, name: str) -> schema.Parameter | None:
        return next((it for it in schema.bind(candidate, self._signatures) if it.name == name), None)

    def _changed(self, candidate: Candidate, name: str, value: Any) -> Candidate:
        signature = schema.bind(candidate, self._signatures)
        return schema.changed(candidate, signature, name, value) if self._parameter(candidate, name) else candidate

    def _settings(self, name: str) -> Iterator[list[Any]]:
        """Each needs a witness of its own. An empty one stands for any value but the default."""
        words = [it for it in self._values[name].values() if isinstance(it, (bool, str))]
        default = getattr(self._parameter(self._bases[name][0], name), "default", None)
        yield from ([word] for word in words if isinstance(word, bool) or word != default)
        if not words or len(words) < sum(it is not None for it in self._values[name].values()):
            yield []

    def _is_witness(self, trial: Trial, name: str, values: list[Any], gradients: bool) -> bool:
        call, parameter = trial.candidate, self._parameter(trial.candidate, name)
        if not parameter or not substance(call) or (values and repr(call.options[name]) != repr(values[0])):
            return False
        for ignored in schema.if_ignored(parameter, call.options[name], self._values[name].values()):
            other = attempt(self._changed(call, name, ignored), backward=gradients and trial.differentiated)
            if not other:  # where eager refuses the call without the option, so will a backend
                return True
            if not other.equals(trial) or _moves(trial, other) or (gradients and not other.has_gradients_of(trial)):
                return True
        return False

    def _calls(self, name: str, values: list[Any], bases: list[Candidate]) -> Iterator[Candidate]:
        bases = covering([it for it in bases if substance(it)], given_features, _MOST_BASES * 4)
        if schema.may_vary(name):
            tried = values or self._some_values(name)
            bases += [self._changed(base, name, value) for base in bases for value in tried]
        bases = [it for it in bases if self._sets(it, name, values)]
        yield from bases[:_MOST_CALLS]
        bases = bases[:: max(1, len(bases) // _MOST_BASES)][:_MOST_BASES]
        for base in bases[:2]:
            others = derived.as_images(base) if name == "memory_format" else derived.other_values(base)
            yield from (it.candidate for it in itertools.chain(others, self._special_values(base)))
        for count in (1, 2):
            by_base = itertools.zip_longest(*(self._with_others(base, name, count) for base in bases))
            yield from itertools.islice(filter(None, itertools.chain.from_iterable(by_base)), _MOST_CALLS)

    def _sets(self, candidate: Candidate, name: str, values: list[Any]) -> bool:
        parameter, value = self._parameter(candidate, name), candidate.options.get(name)
        if not parameter or (values and repr(value) != repr(values[0])):
            return False
        return bool(schema.if_ignored(parameter, value, self._values[name].values()))

    def _some_values(self, name: str) -> list[Any]:
        known = [*self._values[name].values()]
        parameter = self._parameter(self._bases[name][0], name)
        further = [*schema.further_values(parameter, known)] if parameter else []
        return known[:: max(1, len(known) // _MOST_VALUES)][:_MOST_VALUES] + further

    def _with_others(self, base: Candidate, name: str, count: int) -> Iterator[Candidate]:
        """Defaults come first, since an option is most often cancelled by another that is set."""
        options = [
            it
            for it in schema.bind(base, self._signatures)
            if it.name != name and schema.may_vary(it.name) and schema.is_option(it, base.options[it.name])
        ]
        changes = [(it.name, it.default) for it in options if it.default is not schema.REQUIRED]
        changes += [(it.name, value) for it in options for value in self._some_values(it.name)]
        news = {(other, repr(it)): (other, it) for other, it in changes if repr(it) != repr(base.options[other])}
        for together in itertools.combinations(news.values(), count):
            call = base
            for other, value in together:
                call = self._changed(call, other, value)
            yield call


def _moves(trial: Trial, other: Trial) -> bool:
    """Strides are owed where the inputs are contiguous, which is all that ``memory_format`` changes."""
    return trial.candidate.is_contiguous and trial.strides != other.strides
