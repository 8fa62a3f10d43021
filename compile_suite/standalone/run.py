"""The ``run`` object that a scenario receives, and the driver behind it.

Scenario files import it for their annotations, so it must not import the compiler, which takes seconds.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import random
import re
import threading
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy
import torch

from compile_suite.standalone.accelerators import as_current, wait_for
from compile_suite.standalone.backward import (
    MOST_OUTPUTS,
    as_for_backward,
    backpropagate,
    gradients_set_aside,
    ways_to_differentiate,
)
from compile_suite.standalone.compiler import is_compiler_failure
from compile_suite.standalone.reach import global_state, reachable, state_of

Names = dict[str, Any]

ALL_EXTRAS = "every extra call"
_AS_IT_IS = contextlib.nullcontext()
_THREADS = "two threads call regions at once, so the calls have no order to compare them in; call from one at a time"


class Invalid(BaseException):
    """The cell cannot be checked. The program must not be able to catch this."""

    def __init__(self, why: str, call: int = 0, uncheckable: bool = False) -> None:
        super().__init__(why)
        self.call, self.uncheckable = call, uncheckable


class Step(NamedTuple):
    """A point in a program at which values are observed."""

    label: str
    call: int = 0
    backward: bool = False
    aside: bool = False  # it leaves no mark on the program, so what follows can be compared even if it fails


END = Step("the end")


def _backward_of(call: int) -> Step:
    return Step(f"call {call} backward", call, backward=True)


class Call(NamedTuple):
    """One call of a region."""

    function: Callable[..., Any]
    compiled: Callable[..., Any]
    options: dict[str, Any]
    args: Any
    kwargs: dict[str, Any]
    number: int = 0

    def make(self) -> Any:
        return self.compiled(*self.args, **self.kwargs)


class Made(NamedTuple):
    result: Any
    state: Names
    seen: Any  # what ``Driver.look`` returned


class Driver(abc.ABC):
    """Makes a program's calls, and says what there is to observe after each.

    The harness's driver copies all of it. A repro script's driver looks at one value.
    """

    def __init__(
        self, device: torch.device, dropped: Collection[str] = (), draw_seed: int | None = None, variation: str = ""
    ) -> None:
        self.device, self.variation = device, variation
        self.in_region = False
        self.extras: set[int] = set()  # the calls that the harness added to the program's own
        self.extra_steps: set[str] = set()  # and the backward passes that it may leave out
        self.unchecked: dict[str, None] = {}
        self._dropped, self._draw_seed = dropped, draw_seed
        self.calls = self._observations = 0
        self._failed_call = 0
        self._busy, self._caller, self._overlapped = threading.Lock(), 0, False

    @abc.abstractmethod
    def compile(self, function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]: ...

    @abc.abstractmethod
    def look(self, step: Step, state: Names, outputs: Names) -> Any:
        """Observe these values. What it returns is only ever handed to ``differentiable``."""

    @abc.abstractmethod
    def raised(self, step: Step, error: BaseException, state: Names | None = None) -> None: ...

    @abc.abstractmethod
    def differentiable(self, backward: Step, seen: Any) -> dict[str, torch.Tensor]:
        """The outputs of a call that this backward begins at, by their paths."""

    def make(self, call: Call) -> tuple[Any, Any]:
        """The result that the program gets, and the one that is compared."""
        return (call.make(),) * 2

    def execute(self, body: Callable[[], object]) -> None:
        seed_everything()
        with as_current(self.device):
            returned = body()
            wait_for(self.device)
        if self._overlapped:  # a thread keeps its errors to itself
            raise Invalid(_THREADS, uncheckable=True)
        self.look(END, {}, {"returned": returned})

    def is_callers_thread(self) -> bool:
        """Autograd's threads count as the caller's, since it waits for them."""
        return threading.get_ident() == self._caller or isinstance(threading.current_thread(), threading._DummyThread)

    def observe(self, values: Names) -> None:
        if torch.compiler.is_compiling() or self.in_region:
            raise Invalid("run.observe was called inside a region; return the value, or observe it after the call")
        self._observations += 1
        self.look(Step(f"observation {self._observations}"), {}, values)

    def call(self, call: Call, more: Callable[[], Names] = dict) -> Made:
        """Call the region and observe what a caller could."""
        with self._one_at_a_time():
            wait_for(self.device)  # an error of the program's own kernels is none of this call
            self.calls += 1
            step = Step(f"call {self.calls}", self.calls)
            everything = reachable(call.function, call.args, call.kwargs) if self.variation == "backward" else dict
            try:
                with self._inside(), torch.inference_mode() if self.variation == "inference" else _AS_IT_IS:
                    result, shown = self.make(call._replace(number=step.call))
                wait_for(self.device)
            except (Exception, SystemExit) as error:
                self._failed_call = step.call
                self.raised(step, error, global_state(self.device))
                raise
            state = {"args": call.args, "kwargs": call.kwargs, **state_of(call.function), **more()}
            state |= global_state(self.device)
            seen = self.look(step, state, {"out": shown})
            if self.variation == "backward":
                self._differentiate_every_way(step.call, seen, lambda: everything() | state)
            return Made(result, state, seen)

    def _differentiate_every_way(self, number: int, seen: Any, state: Callable[[], Names]) -> None:
        if not (outputs := self.differentiable(_backward_of(number), seen)):
            return
        if len(outputs) > MOST_OUTPUTS:
            self.unchecked[f"not differentiated alone: the outputs after the first {MOST_OUTPUTS}"] = None
        for way, differentiate in ways_to_differentiate(outputs):
            step = Step(f"call {number} backward {way}", number, backward=True, aside=True)
            if self._adds(step):
                with gradients_set_aside(outputs):
                    try:
                        with as_for_backward():
                            more = differentiate()
                        wait_for(self.device)
                    except Exception as error:
                        self.raised(step, error)
                    else:
                        self.look(step, state(), more or {})

    def _adds(self, step: Step) -> bool:
        self.extra_steps.add(step.label)
        return step.label not in self._dropped and ALL_EXTRAS not in self._dropped

    @contextlib.contextmanager
    def _one_at_a_time(self) -> Iterator[None]:
        if not self._busy.acquire(blocking=False):
            self._overlapped = True
            raise Invalid(_THREADS, uncheckable=True)
        self._caller = threading.get_ident()
        try:
            yield
        finally:
            self._busy.release()

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        with _AS_IT_IS if self._draw_seed is None else _drawing_apart(self.device, self._draw_seed):
            self.in_region = True
            try:
                yield
            finally:
                self.in_region = False

    def attempt(
        self,
        call: Call,
        more: Callable[[], Names] = dict,
        context: contextlib.AbstractContextManager[Any] | None = None,
        extra: bool = False,
    ) -> Made | None:
        """A call with no scenario around it. Its errors are observed, and then there is no answer."""
        number = self.calls + 1
        if extra:
            self.extras.add(number)
            if f"call {number}" in self._dropped or ALL_EXTRAS in self._dropped:
                self.pass_over(calls=1)
                return None
        try:
            with context or _AS_IT_IS:
                return self.call(call, more)
        except (Exception, SystemExit):
            if self._failed_call != number:  # not the region's error
                raise
            return None

    def backpropagate(self, made: Made, extra: bool = False) -> bool:
        """From the outputs of the last call. It says whether there was no error."""
        step = _backward_of(self.calls)
        if extra:
            self.extra_steps.add(step.label)
        if step.label not in self._dropped and (outputs := self.differentiable(step, made.seen)):
            try:
                with as_for_backward():
                    backpropagate(outputs)
                wait_for(self.device)
            except Exception as error:
                self.raised(step, error)
                return False
            self.look(step, made.state | global_state(self.device), {"out": made.result})
        return True

    def pass_over(self, calls: int) -> None:
        self.calls += calls

    def left_out_the_last_call(self) -> bool:
        """Or its backward. The answer is the same in every mode."""
        return f"call {self.calls}" in self._dropped or _backward_of(self.calls).label in self._dropped

    def region(self, function: Callable[..., Any], options: dict[str, Any]) -> Callable[[Any, Names], Call]:
        """Compile the function. Returns what binds arguments to it."""
        if "backend" in options:
            raise Invalid("run.compile takes no backend: the cell's mode chooses it")
        if options.get("disable"):
            raise Invalid("run.compile(disable=True) turns compilation off")
        inspect.signature(torch.compile).bind(function, **options)  # so that a typo fails in eager too
        if self.variation in ("dynamic", "fullgraph"):
            options = {**options, self.variation: True}
        return functools.partial(Call, function, self.compile(function, options), options)


class Run:
    """One execution of a scenario. It does not say which mode it is in."""

    def __init__(self, driver: Driver) -> None:
        self.device = driver.device
        self._driver = driver

    def compile(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Mark the region under test. Takes the keywords of ``torch.compile``, and works as a decorator."""
        if function is None:
            return functools.partial(self.compile, **options)
        return Region(self._driver, function, self._driver.region(function, options))

    def observe(self, *values: Any, **named: Any) -> None:
        """Copy these values now, and compare them with eager's later."""
        self._driver.observe({**({"values": values} if values else {}), **named})

    @contextlib.contextmanager
    def raises(
        self, expected: type[BaseException] | tuple[type[BaseException], ...], match: str = ""
    ) -> Iterator[None]:
        """Expect the program's own error. A failure of the compiler does not count, whatever it subclasses."""
        try:
            yield
        except expected as error:
            if isinstance(error, Invalid) or is_compiler_failure(error):
                raise
            if not re.search(match, str(error)):
                raise AssertionError(f"the error does not match {match!r}: {error}") from error
        else:
            raise AssertionError(f"did not raise {getattr(expected, '__name__', expected)}")


class Region:
    """What ``run.compile`` returns. Attributes are those of the function or module that it wraps."""

    __wrapped__: Callable[..., Any]
    _driver: Driver
    _bind: Callable[[Any, Names], Call]

    def __init__(self, driver: Driver, function: Callable[..., Any], bind: Callable[[Any, Names], Call]) -> None:
        vars(self).update(__wrapped__=function, _driver=driver, _bind=bind)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or (self._driver.in_region and self._driver.is_callers_thread()):
            return self.__wrapped__(*args, **kwargs)  # it is part of an outer region
        return self._driver.call(self._bind(args, kwargs)).result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bound = instance is not None and inspect.isfunction(self.__wrapped__)
        return functools.partial(self, instance) if bound else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def seed_everything() -> None:
    random.seed(0)
    numpy.random.seed(0)
    torch.manual_seed(0)


@contextlib.contextmanager
def _drawing_apart(device: torch.device, seed: int) -> Iterator[None]:
    """Give a call random numbers of its own, so that what the program draws later does not depend on how many."""
    seed += int(torch.randint(2**62, (), device="cpu"))
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with torch.random.fork_rng(devices, device_type=kind):
        torch.manual_seed(seed)
        yield
