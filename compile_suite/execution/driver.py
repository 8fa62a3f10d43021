"""The harness's driver: it makes each call through the mode's adapter, and copies all that there is to observe."""

from __future__ import annotations

import os
import re
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.snapshot import Observer, Sighting, TooDeep
from compile_suite.comparison.trace import Raised, Trace
from compile_suite.dynamo.switches import active_switch
from compile_suite.eager.tensors import can_backpropagate, is_attached, unobserved
from compile_suite.execution.jobs import Job
from compile_suite.isolation.stacks import is_harness
from compile_suite.model.limit import limit_behind
from compile_suite.modes.adapter import Adapter
from compile_suite.standalone.accelerators import is_capturing
from compile_suite.standalone.compiler import is_compiler_failure
from compile_suite.standalone.copies import is_as_restored
from compile_suite.standalone.run import END, Call, Driver, Invalid, Names, Step
from compile_suite.standalone.settings import own_settings

_GROSS = 0.01
_GENERATED = re.compile(r"\S*/compile-suite-\w+/\d+/inductor/\w+/\w+")
_COMPILER_ADVICE = re.compile(r"\n\s*(Set TORCHDYNAMO_VERBOSE|from user code:|While executing|Hint:).*", re.DOTALL)


class Stopped(BaseException):
    """Ends a hasty run."""


class NoRoom(BaseException):
    """It holds what the disk said. The program must not be able to catch this."""


class RecordingDriver(Driver):
    def __init__(self, job: Job, adapter: Adapter, observer: Observer, reference: Trace | None) -> None:
        super().__init__(torch.device(job.device), job.dropped, job.draw_seed, job.program.variation)
        self.devices_seen: list[str] = []  # the type of each device that an observed tensor was on
        self._mode, self._adapter, self._observer = job.mode, adapter, observer
        # A run that stops for what proves to be rounding must be made again, so only a gross difference stops it.
        self._rules, self._depth = replace(job.rules, rtol=_GROSS, atol=_GROSS), job.depth
        self._expected = reference.observations if job.hasty and reference else []

    def compile(self, function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
        return self._adapter.compile(function, **options)

    def make(self, call: Call) -> tuple[Any, Any]:
        self._refuse_switches()
        try:
            results = self._adapter.call(call)
        finally:
            for found in self._adapter.evidence.breaks:
                found.call = found.call or self.calls
        self._refuse_switches()
        if _asks_for_cuda_graphs(call.options) or _asks_for_cuda_graphs(own_settings(call.function)):
            self._observer.forget_storages()
        return results

    def look(self, step: Step, state: Names, outputs: Names) -> list[Sighting]:
        if is_capturing():
            return []
        try:
            seen = self._observer.observe(step.label, state, outputs, step.call, step.backward, step.aside)
        except TooDeep as error:
            raise Invalid(str(error), step.call, uncheckable=True) from None
        except OSError as error:
            raise NoRoom(error) from None
        self.devices_seen = list(dict.fromkeys([*self.devices_seen, *(found.tensor.device.type for found in seen)]))
        self._stop_if_different(step)
        return seen

    def raised(self, step: Step, error: BaseException, state: Names | None = None) -> None:
        self._observer.observe(step.label, state or {}, {}, step.call, step.backward, step.aside)
        self._observer.trace.observations[-1].raised = _describe(error)
        self._stop_if_different(step)

    def _stop_if_different(self, step: Step) -> None:
        trace = self._observer.trace
        if (expected := self._expected[len(trace.observations) - 1 :][:1]) and step != END:
            self._observer.file.flush()
            with unobserved():
                trace.stopped = bool(compare(Trace(expected), Trace(trace.observations[-1:]), self._rules).red)
        if trace.stopped or (len(trace.observations) == self._depth and step != END):
            raise Stopped

    def differentiable(self, backward: Step, seen: list[Sighting]) -> dict[str, torch.Tensor]:
        outputs = {path: tensor for path, role, tensor in seen if role == "output" and can_backpropagate(tensor)}
        # Such as a metric's update, or an in-place function.
        if backward.label in self.extra_steps and not any(map(is_attached, outputs.values())):
            written = [found for found in seen if found.role == "state" and is_attached(found.tensor)]
            outputs = {path: it for path, _, it in written if not is_as_restored(it)}
        if outputs:
            self._observer.trace.differentiated[backward.label] = list(outputs)
        return outputs

    def _refuse_switches(self) -> None:
        if self._mode.compiles and (switch := active_switch()):
            raise Invalid(switch)


def _asks_for_cuda_graphs(options: dict[str, Any]) -> bool:
    """Under CUDA graphs it is documented that a call overwrites the outputs of the one before."""
    by_mode = options.get("mode") in ("reduce-overhead", "max-autotune")
    return by_mode or bool((options.get("options") or {}).get("triton.cudagraphs"))


def _describe(error: BaseException) -> Raised:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not is_harness(frame.filename)]
    text = traceback.TracebackException.from_exception(error)
    text.stack = traceback.StackSummary.from_list(frames)
    lines = [line.strip() for line in _COMPILER_ADVICE.sub("", str(error)).splitlines() if line.strip()]
    message = f"the program calls sys.exit({error.code!r})" if isinstance(error, SystemExit) else " ".join(lines[:6])
    types = [f"{base.__module__}.{base.__qualname__}" for base in type(error).__mro__]
    message = _GENERATED.sub("<generated>", message)[:800]
    by_compiler = is_compiler_failure(error)
    site = _site(error) if by_compiler else ""
    return Raised(types, message, "".join(text.format()), by_compiler, limit_behind(error), site)


def _site(error: BaseException) -> str:
    """Torch wraps all failures of a backend in one class, so the place of the first error tells them apart."""
    while inner := getattr(error, "inner_exception", None):
        error = inner
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    return "".join(f"{os.path.basename(frame.filename)}:{frame.name}" for frame in frames)
