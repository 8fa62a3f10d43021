"""The recorded calls of a script, made again on the same objects, each with the script's own backward passes."""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch

from compile_suite.standalone.backward import as_for_backward
from compile_suite.standalone.copies import Arrays, Packed, Restorer, in_modes, set_variables
from compile_suite.standalone.reach import Reach, evaluate, leaves_behind, state_of
from compile_suite.standalone.run import Call, Driver, Names
from compile_suite.standalone.settings import without_own_compile

Copy = tuple[Packed, list[tuple[Any, ...]], Arrays]  # the call, the fields of each of its passes, and their storages

_MOST_CALLABLES = 256  # whose objects are kept for their next calls


class Pass(NamedTuple):
    """One backward, as far as it went through one call. Tensors go by their paths."""

    cotangents: dict[str, Packed]
    inputs: list[str]  # those that it was to give gradients
    is_whole: bool  # otherwise it was for chosen inputs only
    retains_graph: bool
    creates_graph: bool
    hooked: list[str]  # the outputs whose hooks have already acted on the cotangents
    zeros: list[str]  # the inputs for which no gradient is as good as zeros, since they got one from elsewhere
    attached: list[str]  # the inputs whose gradients could be differentiated again


class ScriptReplayer:
    def __init__(self, restoring: Callable[[int], contextlib.AbstractContextManager[Any]] = contextlib.nullcontext):
        self._restoring, self._restorer = restoring, Restorer()
        self._regions: dict[int, tuple[Callable[[Any, Names], Call], set[object]]] = {}  # each with its objects' keys

    def make(self, driver: Driver, number: int, copy: Copy | bytes, environment: Names, calls: bool = True) -> None:
        """``environment`` has the variables that the script had set. Without ``calls``, it is only restored."""
        driver.pass_over(number - 1 - driver.calls)
        os.environ.update(environment)
        is_old = isinstance(copy, bytes) and copy.startswith(b"PK")  # as release 708506a stored it, with no backward
        packed, passes, arrays = (copy, [], {}) if is_old else pickle.loads(copy) if isinstance(copy, bytes) else copy
        self._restorer.clear_globals()
        with self._restoring(number):
            restored = self._restorer.load(packed) if is_old else self._restorer.unpack(packed, arrays)  # type: ignore[arg-type]
            function, args, kwargs, modes, variables, preparations, configs = restored
            set_variables(variables)
            for prepare in preparations:
                prepare()
        if "_dynamo_own_call" in vars(function):  # the copy has brought back what the mode took off
            without_own_compile(function)
        with _configured(configs):
            call, leaves = self._region(driver, function)(args, kwargs), self._restorer.leaves

            def roots() -> Names:
                return script_roots(function, args, kwargs, variables) | ({"leaves": leaves} if is_old else {})

            if not calls:
                driver.attempt(call._replace(compiled=lambda *_, **__: None), roots, in_modes(*modes), backward=None)
            else:
                own = _OwnBackward(driver, call, roots, [Pass(*fields) for fields in passes], arrays)
                driver.attempt(call, roots, in_modes(*modes), backward="extra" if is_old else own.make)

    def _region(self, driver: Driver, function: Any) -> Callable[[Any, Names], Call]:
        region = self._regions.pop(id(function), [None])[0] or driver.region(function, {})
        self._regions[id(function)] = (region, self._restorer.used)
        if len(self._regions) > _MOST_CALLABLES:
            del self._regions[next(iter(self._regions))]
        if driver.calls % 16 == 15:
            self._restorer.keep_only(set().union(*(keys for _, keys in self._regions.values())))
        return region


def replay_script(driver: Driver, calls: Iterable[tuple[int, Copy | bytes, Names]]) -> None:
    replayer = ScriptReplayer()
    for call in calls:
        replayer.make(driver, *call)


def script_roots(function: Any, args: Any, kwargs: Names, variables: Iterable[tuple[str, str]]) -> Names:
    """What a call reaches besides its arguments: its own variables, and those of the user's other modules."""
    given = (*args, *kwargs.values())
    captured = Reach(function, given).captured
    for module, name in variables:
        value = vars(sys.modules[module]).get(name)
        if "." not in name and not inspect.isroutine(value) and captured.get(name, captured) is not value:
            captured[f"{module}.{name}"] = value
    return {"captured": captured}


def gradient_path(number: int, path: str) -> str:
    """What a later backward calls the gradient that an earlier one gave."""
    return f"gradients[{number}][{path!r}]"


def as_observed(gradients: dict[str, Any], attached: Iterable[str] = ()) -> Names:
    """Only their values count. Autograd lays them out as it sees fit."""

    def plain(gradient: torch.Tensor) -> torch.Tensor:
        is_dense, gradient = gradient.layout == torch.strided and not gradient.is_nested, gradient.detach()
        return gradient.coalesce() if gradient.is_sparse else gradient.contiguous() if is_dense else gradient

    values = {f"{path}.grad": None if it is None else plain(it) for path, it in gradients.items()}
    return values | {f"{path}.grad.requires_grad": True for path in attached}


class _OwnBackward:
    """It is made before the call, which may replace its inputs."""

    def __init__(self, driver: Driver, call: Call, roots: Callable[[], Names], passes: list[Pass], arrays: Arrays):
        self._driver, self._passes, self._arrays = driver, passes, arrays
        is_needed = any("captured" in path for it in passes for path in (*it.inputs, *it.cotangents))
        self._roots = roots if is_needed else dict
        self._names: Names = {"args": call.args, "kwargs": call.kwargs, **state_of(call.function), "gradients": {}}
        self._names |= self._roots()
        inputs = {path: evaluate(path, self._names) for path in {path for it in passes for path in it.inputs}}
        self._leaves = {path: [*leaves_behind([tensor]), tensor][0] for path, tensor in inputs.items()}

    def make(self, result: Any) -> None:
        self._names |= {"out": result, **self._roots()}
        for number, one in enumerate(self._passes, 1):
            if not self._driver.differentiate(number, functools.partial(self._gradients, number, one)):
                break

    def _gradients(self, number: int, one: Pass) -> Names:
        leaves = {path: self._leaves[path] for path in one.inputs}
        outputs = {path: evaluate(path, self._names) for path in one.cotangents}
        outputs = {path: output for path, output in outputs.items() if getattr(output, "requires_grad", False)}
        cotangents = [Restorer().unpack(one.cotangents[path], self._arrays) for path in outputs]
        for path in {*one.hooked} & {*outputs}:
            (outputs[path]._backward_hooks or {}).clear()
        for leaf in leaves.values():
            leaf.grad = None
        with as_for_backward():
            chosen = None if one.is_whole else [*leaves.values()]
            torch.autograd.backward(
                [*outputs.values()], cotangents, one.retains_graph, one.creates_graph, inputs=chosen
            )
        gradients = self._names["gradients"][number] = {path: leaf.grad for path, leaf in leaves.items()}
        attached = [path for path, it in gradients.items() if path in one.attached or getattr(it, "grad_fn", None)]
        zeros = {path: torch.zeros_like(leaves[path]) for path in one.zeros if gradients[path] is None}
        return as_observed(gradients | zeros, attached)


@contextlib.contextmanager
def _configured(configs: dict[str, Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, settings in configs.items():
            stack.enter_context(importlib.import_module(module).patch(settings))
        yield
