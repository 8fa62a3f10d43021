"""The harness's driver: it makes each call through the mode's adapter, and copies all that there is to observe."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from compile_suite.comparison.differences import compare
from compile_suite.comparison.snapshot import Observer, Sighting, TooDeep
from compile_suite.comparison.trace import Trace
from compile_suite.dynamo.switches import active_switch
from compile_suite.eager.base import Adapter
from compile_suite.eager.numpy_draws import drawing_as_traced
from compile_suite.eager.tensors import can_backpropagate, is_attached, unobserved
from compile_suite.execution.errors import describe
from compile_suite.execution.jobs import Job
from compile_suite.model.compiler import FOR_EXPORT
from compile_suite.model.origin import ALL_EXTRAS
from compile_suite.model.point import END, Backward, Point, backward_of
from compile_suite.standalone import backward as backwards
from compile_suite.standalone.accelerators import as_current, is_capturing, wait_for
from compile_suite.standalone.copies import is_as_restored
from compile_suite.standalone.ranks import COLLECTIVES, collectives
from compile_suite.standalone.reach import global_state, reachable, state_of
from compile_suite.standalone.run import Backwards, Call, Driver, Invalid, Names, drawing_apart, seed_everything
from compile_suite.standalone.settings import merged_settings, own_settings

_GROSS = 0.01
_AS_IT_IS = contextlib.nullcontext()
_THREADS = "two threads call regions at once, so the calls have no order to compare them in; call from one at a time"


class Stopped(BaseException):
    """Ends a run that has gone far enough."""


class NoRoom(BaseException):
    """It holds what the disk said. The program must not be able to catch this."""


class _Made(NamedTuple):
    result: Any
    state: Names
    seen: list[Sighting]


class RecordingDriver(Driver):
    def __init__(self, job: Job, adapter: Adapter, observer: Observer, reference: Trace | None) -> None:
        self.device = torch.device(job.device)
        self.devices_seen: list[str] = []
        self.calls = self._observations = self._failed_call = 0
        self.extras: set[int] = set()  # the calls that the harness added to the program's own
        self.made_up: dict[int, str] = {}
        self.extra_points: set[Point] = set()  # and the backward passes that it may leave out
        self.unchecked: dict[str, None] = {}
        self._job, self._variation, self._adapter, self._observer = job, job.program.variation, adapter, observer
        self._expected = reference.observations if job.stops_early and reference else []
        self._in_eager = reference.observations if reference else []
        self.left_the_ranks = False
        self._has_cuda_graphs = False  # in the last call
        self._busy, self._caller, self._in_region, self._overlapped = threading.Lock(), 0, False, False

    def execute(self) -> None:
        seed_everything()
        traced = () if self._job.mode.compiles else self._job.program.numpy_draws
        with as_current(self.device), drawing_as_traced(traced, self.is_inside):
            returned = self._job.program.body(self)
            wait_for(self.device)
        if self._overlapped:  # a thread keeps its errors to itself
            raise Invalid(_THREADS, uncheckable=True)
        self._look(END, {}, {"returned": returned})

    def region(self, function: Callable[..., Any], keywords: dict[str, Any]) -> Callable[[Any, Names], Call]:
        if "backend" in keywords:
            raise Invalid("run.compile takes no backend: the cell's mode chooses it")
        if keywords.get("disable"):
            raise Invalid("run.compile(disable=True) turns compilation off")
        for_compile = {name: value for name, value in keywords.items() if name not in FOR_EXPORT}
        inspect.signature(torch.compile).bind(function, **for_compile)  # so that a typo fails in eager too
        keywords = (keywords if self._job.mode.exports else for_compile) | dict.fromkeys(self._variation.keywords, True)
        keywords = self._job.mode.compiler.with_preset(keywords)
        return functools.partial(Call, function, self._adapter.compile(function, keywords), keywords=keywords)

    def call(self, call: Call, more: Callable[[], Names] = dict) -> Any:
        return self._call(call, more).result

    def attempt(
        self,
        call: Call,
        more: Callable[[], Names] = dict,
        context: contextlib.AbstractContextManager[Any] | None = None,
        extra: bool = False,
        backward: Backwards = "owed",
    ) -> bool:
        point = Point(call=self.calls + 1)
        if extra:
            self.extras.add(point.call)
            if self._is_dropped(point) or ALL_EXTRAS in self._job.dropped:
                self.pass_over(1)
                return False
        try:
            with context or _AS_IT_IS:
                made = self._call(call, more)
        except (Exception, SystemExit):
            if self._failed_call != point.call:  # not the region's error
                raise
            return False
        if not backward or self._variation.without_gradients:
            return True
        if callable(backward):
            backward(made.result)
            return True
        self.extra_points |= {backward_of(point.call)} if backward == "extra" else set()
        return self._backpropagate(backward_of(point.call), made)

    def differentiate(self, number: int, backward: Callable[[], Names]) -> bool:
        point = backward_of(self.calls, number)
        try:
            gradients = backward()
            wait_for(self.device)
        except Exception as error:
            self.raised(point, error)
            return False
        self._look(point, {}, {}, gradients)
        return True

    def result_of(self, call: Call) -> Any:
        return self._make(call)[0]

    def observe(self, *values: Any, **named: Any) -> None:
        if torch.compiler.is_compiling() or self._in_region:
            raise Invalid("run.observe was called inside a region; return the value, or observe it after the call")
        self._observations += 1
        self._look(Point(observation=self._observations), {}, {**({"values": values} if values else {}), **named})

    def is_inside(self) -> bool:
        """Autograd's threads count as the caller's, since it waits for them."""
        if not self._in_region:
            return False
        return threading.get_ident() == self._caller or isinstance(threading.current_thread(), threading._DummyThread)

    def pass_over(self, calls: int) -> None:
        self.calls += calls

    def describe(self, what: str, is_made: bool = True) -> None:
        if is_made:
            self.made_up[self.calls + 1] = what
        else:
            self.unchecked[f"not made: a call with {what}, since it is too large; give one yourself"] = None

    def left_out_the_last_call(self) -> bool:
        return self._is_dropped(Point(call=self.calls)) or self._is_dropped(backward_of(self.calls))

    def raised(self, point: Point, error: BaseException, state: Names | None = None) -> None:
        self._observer.observe(point, state or {}, {})
        self._observer.trace.observations[-1].raised = describe(error)
        if self._job.rank and self._is_unexpected(point):
            self.left_the_ranks = True  # to go on would pair its next collective with another one of theirs
            self._observer.trace.stopped = point != END
        self._stop_if_far_enough(point)

    def _is_unexpected(self, point: Point) -> bool:
        if point == END or not (self._job.program.expects_errors or point.call in self.extras or point.is_aside):
            return True
        return any(step.point == point and not step.raised for step in self._in_eager)

    def _is_dropped(self, point: Point) -> bool:
        return point.label in self._job.dropped

    def _call(self, call: Call, more: Callable[[], Names]) -> _Made:
        with self._one_at_a_time():
            wait_for(self.device)  # an error of the program's own kernels is none of this call
            self.calls += 1
            point = Point(call=self.calls)
            everything = reachable(call.function, call.args, call.kwargs) if self._variation.every_backward else dict
            try:
                with self._inside():
                    result, shown = self._make(call._replace(number=point.call))
                wait_for(self.device)
            except (Exception, SystemExit) as error:
                self._failed_call = point.call
                self.raised(point, error, global_state(self.device))
                raise
            state = {"args": call.args, "kwargs": call.kwargs, **state_of(call.function), **more()}
            state |= global_state(self.device)
            seen = self._look(point, state, {"out": shown})
            if self._variation.every_backward:
                self._differentiate_every_way(point.call, seen, lambda: everything() | state)
            return _Made(result, state, seen)

    def _make(self, call: Call) -> tuple[Any, Any]:
        self._refuse_switches()
        try:
            results = self._adapter.call(call)
        finally:
            for found in self._adapter.evidence.breaks:
                found.call = found.call or self.calls
        self._refuse_switches()
        settings, preset = merged_settings(own_settings(call.function), call.keywords), self._job.program.preset
        self._has_cuda_graphs = _asks_for_cuda_graphs({"mode": preset} if preset else settings)
        if self._has_cuda_graphs:
            self._adapter.traits.cuda_graphs = True
            self._observer.forget_storages()
        return results

    def _backpropagate(self, point: Point, made: _Made) -> bool:
        if not self._is_dropped(point) and (outputs := self._differentiable(point, made.seen)):
            try:
                with backwards.as_for_backward():
                    backwards.backpropagate(outputs)
                wait_for(self.device)
            except Exception as error:
                self.raised(point, error)
                return False
            self._look(point, made.state | global_state(self.device), {"out": made.result})
            if self._has_cuda_graphs:
                backwards.keep_gradients(outputs)
        return True

    def _differentiate_every_way(self, number: int, seen: list[Sighting], state: Callable[[], Names]) -> None:
        if not (outputs := self._differentiable(backward_of(number), seen)):
            return
        if len(outputs) > backwards.MOST_OUTPUTS:
            self.unchecked[f"not differentiated alone: the outputs after the first {backwards.MOST_OUTPUTS}"] = None
        for way, output, differentiate in backwards.ways_to_differentiate(outputs):
            self.extra_points.add(point := Point(call=number, backward=Backward(way), output=output))
            if self._is_dropped(point) or ALL_EXTRAS in self._job.dropped:
                continue
            with backwards.gradients_set_aside(outputs):
                try:
                    with backwards.as_for_backward():
                        more = differentiate()
                    wait_for(self.device)
                except Exception as error:
                    self.raised(point, error)
                else:
                    self._look(point, state(), more or {})

    def _differentiable(self, backward: Point, seen: list[Sighting]) -> dict[str, torch.Tensor]:
        """The outputs of a call that this backward begins at, by their paths."""
        outputs = {path: tensor for path, role, tensor in seen if role == "output" and can_backpropagate(tensor)}
        # Such as a metric's update, or an in-place function.
        if backward in self.extra_points and not any(map(is_attached, outputs.values())):
            written = [found for found in seen if found.role == "state" and is_attached(found.tensor)]
            outputs = {path: it for path, _, it in written if not is_as_restored(it)}
        if outputs:
            self._observer.trace.differentiated[backward.label] = list(outputs)
        return outputs

    def _look(self, point: Point, state: Names, outputs: Names, gradients: Names | None = None) -> list[Sighting]:
        if is_capturing():
            return []
        try:
            state = state | ({COLLECTIVES: collectives()} if self._job.rank else {})
            seen = self._observer.observe(point, state, outputs, gradients)
        except TooDeep as error:
            raise Invalid(str(error), point.call, uncheckable=True) from None
        except OSError as error:
            raise NoRoom(error) from None
        self.devices_seen = list(dict.fromkeys([*self.devices_seen, *(found.tensor.device.type for found in seen)]))
        self._stop_if_far_enough(point)
        return seen

    def _stop_if_far_enough(self, point: Point) -> None:
        """A run that stops for what proves to be rounding must be made again, so only a gross difference stops it."""
        trace = self._observer.trace
        if (expected := self._expected[len(trace.observations) - 1 :][:1]) and point != END:
            self._observer.file.flush()
            with unobserved():
                gross = replace(self._job.rules, rtol=_GROSS, atol=_GROSS)
                trace.stopped = bool(compare(Trace(expected), Trace(trace.observations[-1:]), gross).red)
        if trace.stopped or (len(trace.observations) == self._job.depth and point != END):
            raise Stopped

    def _refuse_switches(self) -> None:
        if self._job.mode.compiles and (switch := active_switch()):
            raise Invalid(switch)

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
        seed, block = self._job.draw_seed, self._variation.without_gradients
        with (
            _AS_IT_IS if seed is None else drawing_apart(self.device, seed),
            getattr(torch, block)() if block else _AS_IT_IS,
        ):
            self._in_region = True
            try:
                yield
            finally:
                self._in_region = False


def _asks_for_cuda_graphs(keywords: dict[str, Any]) -> bool:
    """Under CUDA graphs it is documented that a call overwrites the outputs of the one before."""
    from torch._inductor import config, list_mode_options

    options = keywords.get("options") or list_mode_options().get(keywords.get("mode") or "default", {})
    return bool(options.get("triton.cudagraphs", config.triton.cudagraphs))
