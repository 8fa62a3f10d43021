"""For each option of an operator, a call whose eager result changes with that option alone.

That a sample sets an option proves little: ``count_include_pad`` does nothing beside ``divisor_override``, nor
``posinf`` on finite numbers. So each setting needs a witness, which is a call that gives another result or gradient
once the option is put back to its default. A flag needs one for each of its values, and a word one for each word.

The search goes from the cheap to the far-fetched: the chosen samples as they are, the setting on any sample, on other
numbers, and then with one or two of the other options changed as well.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from compile_suite.conformance import derived, schema
from compile_suite.conformance.candidate import Candidate
from compile_suite.conformance.choice import covering, given_features, substance
from compile_suite.conformance.schema import Parameter
from compile_suite.conformance.trial import Trial, attempt, differentiated

Setting = list[Any]  # one value of an option, or none for any but its default

_MOST_BASES = 8
_MOST_VALUES = 4  # of an option that is neither a flag nor a word
_MOST_CALLS = 60  # at each stage of the search for one witness


class Witnesses:
    """For the calls of one overload."""

    def __init__(
        self,
        given: Sequence[Candidate],
        signature: schema.Signature,
        special_values: Callable[[Candidate], Iterable[Trial]],
    ) -> None:
        self.added: list[Trial] = []
        self.shown: dict[str, bool] = {}  # for each option, whether any setting of it has a witness
        self._signature, self._special_values = signature, special_values
        self._bases = covering([it for it in given if substance(it)], given_features, _MOST_BASES * 4)
        self._options = [it for it in signature if any(schema.is_option(it, call.options[it.name]) for call in given)]
        self._values: dict[str, list[Any]] = {}  # the distinct ones that each option has, tensors apart
        for name in (it.name for it in self._options):
            values = (call.options[name] for call in given)
            self._values[name] = [*{repr(it): it for it in values if not isinstance(it, torch.Tensor)}.values()]

    def find(self, chosen: Sequence[Trial], gradients: bool) -> None:
        for option in self._options:
            for setting in self._settings(option):
                # A gradient alone will not do where a result can show it: the backward is another operator.
                is_shown = any(self._find_one(option, setting, chosen, it) for it in sorted({False, gradients}))
                self.shown[option.name] = is_shown or self.shown.get(option.name, False)

    def _find_one(self, option: Parameter, setting: Setting, chosen: Sequence[Trial], gradients: bool) -> bool:
        is_witness = functools.partial(self._is_witness, option, setting, gradients)
        if any(map(is_witness, (*chosen, *self.added))):
            return True
        trials = filter(None, map(differentiated, self._calls(option, setting)))
        self.added += (found := [*itertools.islice(filter(is_witness, trials), 1)])
        return bool(found)

    def _settings(self, option: Parameter) -> Iterator[Setting]:
        known = [it for it in self._values[option.name] if it is not None]
        words = [it for it in known if isinstance(it, (bool, str))]
        yield from ([word] for word in words if isinstance(word, bool) or word != option.default)
        if not words or len(words) < len(known):
            yield []

    def _if_ignored(self, option: Parameter, setting: Setting, call: Candidate) -> list[Any]:
        """Nothing, unless the call has this setting."""
        if setting and repr(call.options[option.name]) != repr(setting[0]):
            return []
        return schema.if_ignored(option, call.options[option.name], self._values[option.name])

    def _is_witness(self, option: Parameter, setting: Setting, gradients: bool, trial: Trial) -> bool:
        for value in self._if_ignored(option, setting, trial.candidate) if substance(trial.candidate) else ():
            without = schema.changed(trial.candidate, self._signature, option.name, value)
            if not (other := attempt(without, backward=gradients and trial.differentiated)):
                return True  # where eager refuses the call without the option, so will a backend
            if not other.equals(trial) or _moves(trial, other) or (gradients and not other.has_gradients_of(trial)):
                return True
        return False

    def _calls(self, option: Parameter, setting: Setting) -> Iterator[Candidate]:
        values = (setting or self._some_values(option)) * schema.may_vary(option.name)
        varied = [schema.changed(base, self._signature, option.name, it) for base in self._bases for it in values]
        bases = [it for it in self._bases + varied if self._if_ignored(option, setting, it)]
        yield from bases[:_MOST_CALLS]
        if option.name == "memory_format":
            yield from (it.candidate for base in bases[:_MOST_CALLS] for it in derived.as_images(base))
        bases = bases[:: max(1, len(bases) // _MOST_BASES)][:_MOST_BASES]
        for base in bases[:2]:
            yield from (it.candidate for it in itertools.chain(derived.other_values(base), self._special_values(base)))
        for count in (1, 2):
            by_base = itertools.zip_longest(*(self._with_others(base, option, count) for base in bases))
            yield from itertools.islice(filter(None, itertools.chain.from_iterable(by_base)), _MOST_CALLS)

    def _some_values(self, option: Parameter) -> list[Any]:
        known = self._values[option.name]
        return known[:: max(1, len(known) // _MOST_VALUES)][:_MOST_VALUES] + schema.further_values(option, known)

    def _with_others(self, base: Candidate, option: Parameter, count: int) -> Iterator[Candidate]:
        """Defaults come first, since an option is most often cancelled by another that is set."""
        others = [it for it in self._options if it is not option and schema.may_vary(it.name)]
        changes = [(it.name, it.default) for it in others if it.default is not schema.REQUIRED]
        changes += [(it.name, value) for it in others for value in self._some_values(it)]
        news = {(name, repr(it)): (name, it) for name, it in changes if repr(it) != repr(base.options[name])}
        for together in itertools.combinations(news.values(), count):
            call = base
            for name, value in together:
                call = schema.changed(call, self._signature, name, value)
            yield call


def _moves(trial: Trial, other: Trial) -> bool:
    """Strides are owed where the inputs are contiguous, which is all that ``memory_format`` changes."""
    return trial.candidate.is_contiguous and trial.strides != other.strides
