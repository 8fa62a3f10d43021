"""The samples of a module in torch's ``module_db``."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from compile_suite.conformance import derived
from compile_suite.conformance.candidate import Candidate, as_leaf, spelled_arguments
from compile_suite.conformance.choice import DECISIVE, Features, by_promise, covering, substance, tried_features
from compile_suite.conformance.trial import Trial, differentiated
from compile_suite.standalone.samples import importing_databases

_MOST_CHOSEN = 5  # and twice as many where training makes a difference
_MOST_TRIED = 48


@functools.cache
def described_modules() -> dict[str, Any]:
    with importing_databases():
        from torch.testing._internal.common_modules import module_db
    return {entry.name: entry for entry in module_db}


def chosen_calls(name: str, dtype: torch.dtype) -> list[Trial]:
    entry = described_modules()[name]

    def features(trial: Trial) -> Features:
        found, training = tried_features(trial), trial.candidate.options["training"]
        if not substance(trial.candidate):
            return found
        if entry.train_and_eval_differ:
            found = {(training, feature): weight for feature, weight in found.items()}
        return found | {("training", training): DECISIVE * 100}

    candidates, most = [], _MOST_CHOSEN * (2 if entry.train_and_eval_differ else 1)
    for training in (True, False):
        given = by_promise([*_given(entry, dtype, training)])
        candidates += given[:: max(1, 2 * len(given) // _MOST_TRIED)]
    chosen = covering([*filter(None, map(differentiated, candidates))], features, most)
    return chosen + [other for trial in chosen[:1] for other in derived.other_layouts(trial)][-1:]


def _given(entry: Any, dtype: torch.dtype, training: bool) -> Iterator[Candidate]:
    for given in entry.module_inputs_func(entry, device="cpu", dtype=dtype, requires_grad=True, training=training):
        if (forward := given.forward_input) is None:
            continue
        args, kwargs = given.constructor_input.args, given.constructor_input.kwargs
        module = entry.module_cls(*args, **kwargs).to(dtype).train(training)
        _unsettle(module)
        head = f"{entry.module_cls.__name__}({spelled_arguments(args, kwargs)}).{'train' if training else 'eval'}()"
        parameters = inspect.signature(entry.module_cls).parameters
        named = {name: it.default for name, it in parameters.items()} | dict(zip(parameters, args, strict=False))
        options = {**named, **kwargs, **forward.kwargs, "training": training}
        candidate = Candidate(head, "call", (module, *forward.args), forward.kwargs, options=options)
        yield candidate.mapped(lambda it: as_leaf(it, it.requires_grad))


def _unsettle(module: torch.nn.Module) -> None:
    """A new module has weights of 1, and biases and means of 0, which a backend could ignore and be right."""
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        is_learnt = ("running_" in name or tensor.requires_grad) and not torch.nn.parameter.is_lazy(tensor)
        if is_learnt and tensor.is_floating_point() and len(tensor.unique()) == 1:
            tensor.detach().add_(torch.rand_like(tensor) / 2)
