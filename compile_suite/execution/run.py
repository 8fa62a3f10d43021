"""The ``run`` object that a scenario receives.

Scenario files import it for their annotations, so it must not import the compiler, which takes seconds.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch

from compile_suite.comparison.snapshot import Recorder, TooDeep
from compile_suite.comparison.trace import Observation, Raised
from compile_suite.dynamo.failures import active_switch, is_compiler_failure
from compile_suite.eager.fake import Fake
from compile_suite.eager.tensors import is_capturing
from compile_suite.execution.stacks import is_harness

if TYPE_CHECKING:
    from compile_suite.execution.adapters import Adapter

_GENERATED = re.compile(r"\S*/compile-suite-\w+/\d+/inductor/\w+/\w+")
_COMPILER_ADVICE = re.compile(r"\n\s*(Set TORCHDYNAMO_VERBOSE|from user code:|While executing|Hint:).*", re.DOTALL)

Tensors = list[tuple[str, str, torch.Tensor]]


class Invalid(BaseException):
    """The cell cannot be checked. The program must not be able to catch this."""


def describe(error: BaseException) -> Raised:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_harness(frame.filename)]
    text = traceback.TracebackException.from_exception(error)
    text.stack = traceback.StackSummary.from_list(frames)
    lines = [line.strip() for line in _COMPILER_ADVICE.sub("", str(error)).splitlines() if line.strip()]
    message = f"the program calls sys.exit({error.code!r})" if isinstance(error, SystemExit) else " ".join(lines[:6])
    types = [f"{base.__module__}.{base.__qualname__}" for base in type(error).__mro__]
    return Raised(
        types, _GENERATED.sub("<generated>", message)[:800], "".join(text.format()), is_compiler_failure(error)
    )


class Run:
    """One execution of a scenario. It does not say which mode it is in."""

    def __init__(self, device: torch.device, adapter: Adapter, recorder: Recorder) -> None:
        self.device = device
        self._adapter, self._recorder = adapter, recorder
        self._calls = self._observations = 0
        self._in_region = False
        self._around_calls: Callable[[], contextlib.AbstractContextManager[Any]] = adapter.calling

    def compile(self, function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Mark the region under test. Takes the keywords of ``torch.compile``, and works as a decorator."""
        if function is None:
            return functools.partial(self.compile, **options)
        if "backend" in options:
            raise Invalid("run.compile takes no backend: the cell's mode chooses it")
        if options.get("disable"):
            raise Invalid("run.compile(disable=True) turns compilation off")
        inspect.signature(torch.compile).bind(function, **options)  # so that a typo fails in eager too
        return Region(self, function, self._adapter.compile(function, **options), _asks_for_cuda_graphs(options))

    def observe(self, *values: Any, **named: Any) -> None:
        """Copy these values now, and compare them with eager's later."""
        if torch.compiler.is_compiling() or self._in_region:
            raise Invalid("run.observe was called inside a region; return the value, or observe it after the call")
        self._observations += 1
        self._snapshot(f"observation {self._observations}", {}, {**({"values": values} if values else {}), **named})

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

    def _snapshot(self, label: str, state: dict[str, Any], outputs: dict[str, Any]) -> Tensors:
        if is_capturing():
            return []
        try:
            return self._recorder.observe(label, state, outputs)
        except TooDeep as error:
            raise Invalid(str(error)) from None

    def _note_error(self, label: str, error: BaseException) -> None:
        self._recorder.trace.observations.append(Observation(label, raised=describe(error)))

    def _refuse_switches(self) -> None:
        if self._adapter.compiles and (switch := active_switch()):
            raise Invalid(switch)

    def _call(self, region: Region, args: Any, kwargs: Any, extra: Callable[[], dict[str, Any]] = dict) -> Any:
        """Call the region and observe what a caller could. Returns the result, the state and their tensors."""
        self._calls += 1
        label = f"call {self._calls}"
        self._refuse_switches()
        self._in_region = True
        try:
            if isinstance(self._adapter, Fake):
                faked = self._adapter.call_on_fakes(region.__wrapped__, args, kwargs, shared=(Run, Region))
            with self._around_calls():
                result = region._compiled(*args, **kwargs)
        except (Exception, SystemExit) as error:
            self._note_error(label, error)
            raise
        finally:
            self._in_region = False
        self._refuse_switches()
        if region._reuses_outputs:
            self._recorder.forget_storages()
        state = {"args": args, "kwargs": kwargs, **_state_of(region.__wrapped__), **extra(), **self._global_state()}
        tensors = self._snapshot(label, state, {"out": faked if isinstance(self._adapter, Fake) else result})
        return result, state, tensors

    def _global_state(self) -> dict[str, Any]:
        state = {
            "torch.is_grad_enabled()": torch.is_grad_enabled(),
            "torch.get_default_dtype()": torch.get_default_dtype(),
        }
        if torch.amp.is_autocast_available(kind := self.device.type):
            state[f"torch.is_autocast_enabled({kind!r})"] = torch.is_autocast_enabled(kind)
        return state


def _asks_for_cuda_graphs(options: dict[str, Any]) -> bool:
    """Under CUDA graphs it is documented that a call overwrites the outputs of the one before."""
    by_mode = options.get("mode") in ("reduce-overhead", "max-autotune")
    return by_mode or bool((options.get("options") or {}).get("triton.cudagraphs"))


def _state_of(function: Any) -> dict[str, Any]:
    if inspect.ismethod(function):
        return {"fn.__self__": function.__self__}
    return {} if inspect.isroutine(function) or inspect.isclass(function) else {"fn": function}


class Region:
    """What ``run.compile`` returns. Attributes are those of the function or module that it wraps."""

    __wrapped__: Callable[..., Any]
    _compiled: Callable[..., Any]
    _run: Run
    _reuses_outputs: bool

    def __init__(
        self, run: Run, function: Callable[..., Any], compiled: Callable[..., Any], reuses_outputs: bool
    ) -> None:
        vars(self).update(__wrapped__=function, _compiled=compiled, _run=run, _reuses_outputs=reuses_outputs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or self._run._in_region:  # part of an outer region
            return self.__wrapped__(*args, **kwargs)
        return self._run._call(self, args, kwargs)[0]

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        bound = instance is not None and inspect.isfunction(self.__wrapped__)
        return functools.partial(self, instance) if bound else self

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)
