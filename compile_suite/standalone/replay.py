"""Recorded calls, made again: all of a callable's go to one compiled function."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
import torch._dynamo

from compile_suite.standalone.copies import Restorer, in_modes, set_variables
from compile_suite.standalone.later_calls import renewed
from compile_suite.standalone.run import Call, Driver, Names

Saved = tuple[tuple[str, tuple[str, ...]], bytes]  # the module and names of a function, and a copy of its arguments
Restoring = Callable[[int], contextlib.AbstractContextManager[Any]]

# Unrelated tests share the compiled function here, which no real caller would do. Each call adds one to this.
_RECOMPILE_LIMIT = 256
_INPUT_DEPTH = 3
_TRIED_ALONE = 3  # inputs; sources/replay/program.py counts on it


def replay_calls(
    driver: Driver,
    calls: Sequence[Saved],
    differentiated: Sequence[int] = (),
    loops: Sequence[Sequence[Saved]] = (),
    restoring: Restoring = contextlib.nullcontext,
    exports: bool = False,
) -> None:
    """The calls as they were; those at the given indices again with gradients; and then each loop.

    Each index takes four call numbers, whether or not it uses them, so that a number always means the same call.
    With ``exports``, each of the first calls is followed by one with new values.
    """
    replayer = _Replayer(driver, restoring, exports)
    limit = _RECOMPILE_LIMIT + len(calls) + 4 * len(differentiated)
    with torch._dynamo.config.patch(recompile_limit=limit, accumulated_recompile_limit=limit):
        for saved in calls:
            replayer.as_recorded(saved)
        for index in differentiated:
            replayer.with_gradients(calls[index])
    for loop in loops:
        torch.compiler.reset()  # a loop has the compiler to itself, and torch's own recompile limit
        replayer.as_loop(loop)


class _Replayer:
    def __init__(self, driver: Driver, restoring: Restoring, exports: bool) -> None:
        self._driver, self._restoring, self._exports = driver, restoring, exports
        self._first_values: dict[tuple[str, str], Any] = {}  # of the globals that copies have set
        self._regions: dict[object, Callable[[Any, Names], Call]] = {}

    def as_recorded(self, saved: Saved) -> None:
        call, modes = self._restore(saved, restorer := Restorer())
        args, kwargs = renewed((call.args, call.kwargs)) if self._exports else ((), {})
        self._make(call, modes, restorer, extra=False)
        if self._exports:
            self._driver.describe("new values")
            self._make(call._replace(args=args, kwargs=kwargs), modes, restorer, extra=True)

    def with_gradients(self, saved: Saved) -> None:
        """For every floating input. If eager cannot do that, for one alone, which may then be written to."""
        driver, last = self._driver, self._driver.calls + 1 + _TRIED_ALONE
        call, (grad, *modes) = self._restore(saved, restorer := Restorer())
        inputs = _without_gradients(call)
        if inputs or (not grad and any(isinstance(value, torch.nn.Module) for value in call.args)):
            for tensor in inputs:
                tensor.requires_grad_()
            self._make(call, (True, *modes[:2]), restorer, extra=True)
        for index in range(min(len(inputs), _TRIED_ALONE)):
            if not driver.left_out_the_last_call():
                break
            call, _ = self._restore(saved, restorer := Restorer())
            chosen = _without_gradients(call)[index]
            attached = restorer.with_history(chosen.requires_grad_())
            call = call._replace(args=tuple(attached if value is chosen else value for value in call.args))
            self._make(call, (True, *modes[:2]), restorer, extra=True)
        driver.pass_over(last - driver.calls)

    def as_loop(self, loop: Sequence[Saved]) -> None:
        """The package's globals are set only once, since the loop itself may be what changes them."""
        restorer, self._regions = Restorer(), {}
        for turn, saved in enumerate(loop):
            if saved[1]:  # otherwise it goes on with the same objects
                call, modes = self._restore(saved, restorer, sets_globals=not turn)
            self._driver.attempt(call, _roots(restorer), in_modes(*modes), extra=True, backward=None)

    def _make(self, call: Call, modes: Sequence[Any], restorer: Restorer, extra: bool) -> None:
        self._driver.attempt(call, _roots(restorer), in_modes(*modes), extra, backward="extra")

    def _restore(self, saved: Saved, restorer: Restorer, sets_globals: bool = True) -> tuple[Call, Sequence[Any]]:
        target, copy = saved
        with self._restoring(self._driver.calls + 1):
            function = None if target in self._regions else _public_callable(*target)
            args, kwargs, modes, *more = restorer.load(copy)
            changed = more[0] if more else {}  # older copies have no globals
            if sets_globals:
                set_variables(self._first_values | {name: now for name, (_, now) in changed.items()})
                self._first_values.update({name: first for name, (first, _) in changed.items()})
        is_forward = args and isinstance(args[0], torch.nn.Module) and target[1][-1:] in ((), ("forward",))
        if self._exports and is_forward:  # a module is exported as it is, and not inside one of ours
            module, *args = args
            if id(module) not in self._regions:
                self._regions[id(module)] = self._driver.region(module, {})
            return self._regions[id(module)]((*args,), kwargs), modes
        if function:
            self._regions[target] = self._driver.region(function, {})
        return self._regions[target](args, kwargs), modes


def _roots(restorer: Restorer) -> Callable[[], Names]:
    """A library's globals are its own affair: it may well cache other things while it is compiled."""
    return lambda: {"leaves": restorer.leaves, "captured": {}}


def _without_gradients(call: Call) -> list[torch.Tensor]:
    """The floating inputs that need none. A module that is given no input computes from its plain attributes."""
    inputs = [*_inputs((call.args, call.kwargs))]
    if not inputs and call.args and isinstance(module := call.args[0], torch.nn.Module):
        inputs = [*_inputs([value for name, value in vars(module).items() if not name.startswith("_")])]
    return [tensor for tensor in inputs if not tensor.requires_grad]


def _inputs(value: Any, depth: int = -1) -> Iterator[torch.Tensor]:
    """The floating tensors among arguments. Those of a module or an optimizer are its state."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() or value.is_complex():
            yield value
    elif depth < _INPUT_DEPTH and not (callable(value) or isinstance(value, torch.optim.Optimizer)):
        parts = value if isinstance(value, (list, tuple, dict)) else getattr(value, "__dict__", ())
        for part in parts.values() if isinstance(parts, dict) else parts:
            yield from _inputs(part, depth + 1)


def _public_callable(module: str, names: Sequence[str]) -> Any:
    """Without names, it is the call of an ``nn.Module``. Without a module, a method that each instance wraps."""
    if not names:
        return lambda module, /, *args, **kwargs: module(*args, **kwargs)
    if not module:
        (method,) = names
        return lambda instance, /, *args, **kwargs: getattr(instance, method)(*args, **kwargs)
    found: Any = importlib.import_module(module)
    for name in names:
        found = vars(found)[name]
    return getattr(found, "__func__", found)
