"""The ``run`` object that a scenario receives, and what any program may ask of the driver behind it.

Scenario files import it for their annotations, so it must not import the compiler, which takes seconds.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import inspect
import random
import re
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy
import torch

from compile_suite.standalone.compiler import is_compiler_failure

Names = dict[str, Any]
Arguments = tuple[tuple[Any, ...], Names]
Backwards = Literal["owed", "extra"] | Callable[[Any], None] | None


class Invalid(BaseException):
    """The cell cannot be checked. The program must not be able to catch this."""

    def __init__(self, why: str, call: int = 0, uncheckable: bool = False) -> None:
        super().__init__(why)
        self.call, self.uncheckable = call, uncheckable


class Call(NamedTuple):
    function: Callable[..., Any]
    compiled: Callable[..., Any]
    args: Any
    kwargs: dict[str, Any]
    keywords: dict[str, Any]  # those of torch.compile
    number: int = 0


class Driver(abc.ABC):
    """It makes a program's calls. The harness's observes all that there is, and a script has a smaller one."""

    device: torch.device
    devices_seen: list[str]  # the type of each device that an observed tensor was on
    calls: int

    @abc.abstractmethod
    def region(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[[Any, Names], Call]:
        """Compile the function. Returns what binds arguments to it."""

    @abc.abstractmethod
    def call(self, call: Call, more: Callable[[], Names] = dict) -> Any:
        """Call the region, and observe what a caller could. ``more`` gives further roots."""

    @abc.abstractmethod
    def attempt(
        self,
        call: Call,
        more: Callable[[], Names] = dict,
        context: contextlib.AbstractContextManager[Any] | None = None,
        extra: bool = False,
        backward: Backwards = "owed",
    ) -> bool:
        """A call with no scenario around it, and then a backward. It says whether there was no error.

        ``more`` gives further roots to observe. What is ``extra`` is left out if eager cannot do it. A function as
        ``backward`` gets the result, and makes the program's own passes through ``differentiate``.
        """

    @abc.abstractmethod
    def differentiate(self, number: int, backward: Callable[[], Names]) -> bool:
        """One backward of the last call, which gives the gradients to observe. It says whether there was no error."""

    @abc.abstractmethod
    def result_of(self, call: Call) -> Any:
        """A call that is neither counted nor observed."""

    @abc.abstractmethod
    def observe(self, *values: Any, **named: Any) -> None: ...

    @abc.abstractmethod
    def is_inside(self) -> bool:
        """Whether this thread is in a call of a region."""

    @abc.abstractmethod
    def pass_over(self, calls: int) -> None: ...

    @abc.abstractmethod
    def describe(self, what: str, is_made: bool = True) -> None:
        """The next call, which the harness has made up."""

    @abc.abstractmethod
    def left_out_the_last_call(self) -> bool:
        """Or its backward. The answer is the same in every mode."""


class Run:
    """One execution of a scenario. It does not say which mode it is in."""

    def __init__(self, driver: Driver) -> None:
        self.device = driver.device
        self._driver = driver

    def compile(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Mark the region under test. It takes ``dynamic_shapes`` and the keywords of ``torch.compile``."""
        if function is None:
            return functools.partial(self.compile, **options)
        return Region(self._driver, function, self._driver.region(function, options))

    def observe(self, *values: Any, **named: Any) -> None:
        """Copy these values now, and compare them with eager's later."""
        self._driver.observe(*values, **named)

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

    def __init__(self, driver: Driver, function: Callable[..., Any], bind: Callable[[Any, Names], Call]) -> None:
        vars(self).update(__wrapped__=function, _driver=driver, _bind=bind)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._driver.is_inside():
            return self.__wrapped__(*args, **kwargs)  # it is part of an outer region
        return self._driver.call(self._bind(args, kwargs))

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
def drawing_apart(device: torch.device, seed: int) -> Iterator[None]:
    """Give a call random numbers of its own, so that what the program draws later does not depend on how many."""
    seed += int(torch.randint(2**62, (), device="cpu"))
    devices, kind = ([], "cuda") if device.type == "cpu" else ([device], device.type)
    with torch.random.fork_rng(devices, device_type=kind):
        torch.manual_seed(seed)
        yield
