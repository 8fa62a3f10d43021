"""A rank of a script as a row of events: its outermost compiled calls, and the backward passes that follow them."""

from __future__ import annotations

import contextlib
import functools
import os
import random
import runpy
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy
import torch
from torch._dynamo.eval_frame import skip_code
from torch.utils._pytree import keystr, tree_flatten_with_path

from compile_suite.standalone.interception import Compiled, Depth, intercept
from compile_suite.standalone.overlay import never_compiled
from compile_suite.standalone.ranks import collectives
from compile_suite.standalone.reach import Reach
from compile_suite.standalone.run import Driver, Names
from compile_suite.standalone.script import as_observed
from compile_suite.standalone.settings import truly_eager


class FarEnough(BaseException):
    """Ends a script that is run again."""


class Events:
    """Every run of the script numbers them alike. A subclass says what is done at each.

    A *step* begins with the first call after a backward, and holds all that its own backward can go through.
    """

    def __init__(self) -> None:
        self.depth, self.number, self.calls, self.passes, self.first_of_step = Depth(), 0, 0, 0, 0
        self._caller = (os.getpid(), threading.main_thread())
        self._sources: dict[int, tuple[str, Any]] = {}  # the modules and leaves of this step, by their identity
        self._arrived: Names = {}  # the gradients of the arguments that are no leaves
        self._in_backward = False
        run = torch.autograd._engine_run_backward

        def run_backward(*args: Any, **kwargs: Any) -> Any:
            return self._backward(functools.partial(run, *args, **kwargs)) if self._counts() else run(*args, **kwargs)

        skip_code(run_backward.__code__)
        torch.autograd._engine_run_backward = run_backward

    def on_call(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        raise NotImplementedError

    def on_backward(self, backward: Callable[[], Names]) -> None:
        """``backward`` makes it, and gives the gradients as they are after any reduction."""
        raise NotImplementedError

    def aside(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        """A call that is no event: that of another thread or process, or one that a checkpoint repeats."""
        return compiled.real(*args, **kwargs)

    def note(self, compiled: Compiled) -> None:
        pass

    def call(self, compiled: Compiled, called: Any, args: Any, kwargs: Names) -> Any:
        with self.depth.entered():
            if self._in_backward or self.is_elsewhere():
                return self.aside(compiled, args, kwargs)
            self.number, self.calls = self.number + 1, self.calls + 1
            if self.passes or not self._sources:
                self.first_of_step, self.passes, self._sources = self.number, 0, {}
            if torch.is_grad_enabled():
                self._note_sources(compiled.subject, args, kwargs)
            return self.on_call(compiled, args, kwargs)

    def is_elsewhere(self) -> bool:
        return self._caller != (os.getpid(), threading.current_thread())

    @never_compiled
    def _counts(self) -> bool:
        return bool(self._sources) and not (self.depth.inside or self._in_backward or self.is_elsewhere())

    def _backward(self, run: Callable[[], Any]) -> Any:
        self.number, self.passes, returned = self.number + 1, self.passes + 1, []

        def backward() -> Names:
            collectives()  # those before it are the script's own
            returned.append(run())
            asked = {f"autograd.grad()[{number}]": it for number, it in enumerate(returned[0] or ())}
            return as_observed(self._gradients() | asked)

        self._in_backward, self._arrived = True, {}
        try:
            self.on_backward(backward)
        finally:
            self._in_backward, self._arrived = False, {}
        return returned[0]

    def _note_sources(self, subject: Any, args: Any, kwargs: Names) -> None:
        reach = Reach(subject, (*args, *kwargs.values()))
        inner: set[torch.nn.Module] = set()
        for module in (it for it in reach.objects if isinstance(it, torch.nn.Module) and it not in inner):
            inner.update(module.modules())
            self._add_source("fn" if module is subject else type(module).__name__, module)
        for root, tree in {"args": args, "kwargs": kwargs, "captured": reach.captured}.items():
            for keys, leaf in tree_flatten_with_path(tree)[0]:
                if isinstance(leaf, torch.Tensor) and leaf.requires_grad:
                    self._add_source(root + keystr(keys), leaf)

    def _add_source(self, name: str, source: Any) -> None:
        name += f" of call {self.number - self.first_of_step + 1} in its step" * (self.number > self.first_of_step)
        if isinstance(source, torch.Tensor) and not source.is_leaf:
            source.register_hook(functools.partial(self._arrive, name))
            self._sources.setdefault(0, ("", None))
        elif id(source) not in self._sources:
            taken = sum(other.partition(" #")[0] == name for other, _ in self._sources.values())
            self._sources[id(source)] = (name + f" #{taken + 1}" * bool(taken), source)

    @never_compiled
    def _arrive(self, name: str, gradient: Any) -> None:
        if self._in_backward and gradient is not None:
            self._arrived[name] = gradient.detach().clone()  # autograd may add to it in place

    def _gradients(self) -> Names:
        """A module is asked only now, since sharding swaps its parameters."""
        found = dict(sorted(self._arrived.items()))
        for name, source in self._sources.values():
            if isinstance(source, torch.nn.Module):
                found |= {f"{name}.{path}": it.grad for path, it in source.named_parameters() if it.requires_grad}
            elif source is not None:
                found[name] = source.grad
        return found


class Window(Events):
    """It makes the events from ``first`` to ``last`` through the driver, and those before them in eager."""

    def __init__(self, driver: Driver, first: int, last: int) -> None:
        super().__init__()
        self.driver, self.first, self.last = driver, first, last
        self._regions: dict[Any, Any] = {}

    @contextlib.contextmanager
    def prepared(self, compiled: Compiled, args: Any, kwargs: Names) -> Iterator[None]:
        """Around a call inside the window."""
        yield

    def outside(self) -> contextlib.AbstractContextManager[Any]:
        """Around an event that is not."""
        return contextlib.nullcontext()

    def on_call(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        if not self.first <= self.number <= self.last:
            with truly_eager(), self.outside():
                return compiled.real(*args, **kwargs)
        if compiled.real not in self._regions:
            self._regions[compiled.real] = self.driver.region(compiled.real, {})
        call = self._regions[compiled.real](args, kwargs)._replace(function=compiled.subject)
        self.driver.pass_over(self.calls - 1 - self.driver.calls)
        with self.prepared(compiled, args, kwargs):
            collectives()
            result = self.driver.call(call, lambda: captured_by(compiled, args, kwargs))
        self._end_at_last()
        return result

    def aside(self, compiled: Compiled, args: Any, kwargs: Names) -> Any:
        if self.number >= self.first and compiled.real in self._regions:
            return self._regions[compiled.real](args, kwargs).compiled(*args, **kwargs)
        with truly_eager():
            return compiled.real(*args, **kwargs)

    def on_backward(self, backward: Callable[[], Names]) -> None:
        if not self.first <= self.number <= self.last:
            with self.outside():
                backward()
        elif not self.driver.differentiate(self.passes, backward):
            raise FarEnough
        self._end_at_last()

    def _end_at_last(self) -> None:
        if self.number == self.last:
            raise FarEnough


def captured_by(compiled: Compiled, args: Any, kwargs: Names) -> Names:
    return {"captured": Reach(compiled.subject, (*args, *kwargs.values())).captured}


def run_script(events: Events, command: Sequence[str], seed: int, is_ours: Callable[[str], bool]) -> None:
    """``command`` is a file, or -m and a module, and then its arguments."""
    intercept(lambda: events, os.getcwd(), is_ours)
    seed += int(os.environ["RANK"])
    for seeding in (random.seed, numpy.random.seed, torch.manual_seed):
        seeding(seed)
    is_module = command[0] == "-m"
    sys.argv[:] = command[is_module:]
    sys.path.insert(0, os.getcwd() if is_module else os.path.dirname(os.path.realpath(command[0])))
    try:
        if is_module:
            runpy.run_module(command[1], run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(os.path.abspath(command[0]), run_name="__main__")
    except FarEnough:
        pass
    except SystemExit as leaving:
        if leaving.code:
            raise
